// Compiles only if driver/kernel_requests.h agrees with NVIDIA's headers. `./dev check-layouts` runs it.
#include <class/cl0000.h>
#include <class/cl0040.h>
#include <class/cl0080.h>
#include <class/cl2080.h>
#include <class/cl900e.h>
#include <class/cla06c.h>
#include <ctrl/ctrl0000/ctrl0000unix.h>
#include <ctrl/ctrl2080/ctrl2080fifo.h>
#include <ctrl/ctrl2080/ctrl2080gpu.h>
#include <nv_escape.h>
#include <nvmisc.h>
#include <nvos.h>

#include <cstddef>

#include "driver/kernel_requests.h"

using namespace aliquot::kernel;

#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs{}.theirs))
#define SAME_REQUEST(Ours, Theirs, number)                                    \
  static_assert(sizeof(Ours) == sizeof(Theirs) && Ours::kNumber == (number)); \
  SAME_FIELD(Ours, status, Theirs, status)

static_assert(kOk == NV_OK && kNoMemory == NV_ERR_NO_MEMORY);
static_assert(kInvalidClient == NV_ERR_INVALID_CLIENT && kInvalidHandle == NV_ERR_INVALID_OBJECT_HANDLE &&
              kNotFound == NV_ERR_OBJECT_NOT_FOUND);
static_assert(is_client(NV01_ROOT) && is_client(NV01_ROOT_NON_PRIV) && is_client(NV01_ROOT_CLIENT));
static_assert(kVideoMemory == NV01_MEMORY_LOCAL_USER && kDevice == NV01_DEVICE_0);
static_assert(kMps == MPS_COMPUTE && kSubdevice == NV20_SUBDEVICE_0 &&
              kChannelGroup == KEPLER_CHANNEL_GROUP_A);

#define SAME_ALLOCATION(Ours, Theirs)              \
  SAME_REQUEST(Ours, Theirs, NV_ESC_RM_ALLOC);     \
  SAME_FIELD(Ours, client, Theirs, hRoot);         \
  SAME_FIELD(Ours, parent, Theirs, hObjectParent); \
  SAME_FIELD(Ours, handle, Theirs, hObjectNew);    \
  SAME_FIELD(Ours, kind, Theirs, hClass);          \
  SAME_FIELD(Ours, parameters, Theirs, pAllocParms)
SAME_ALLOCATION(Allocate, NVOS64_PARAMETERS);
SAME_ALLOCATION(ShortAllocate, NVOS21_PARAMETERS);

SAME_FIELD(DeviceParameters, instance, NV0080_ALLOC_PARAMETERS, deviceId);
SAME_FIELD(ChannelGroupParameters, engine, NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS, engineType);
static_assert(ChannelGroupParameters::kComputeEngine == NV2080_ENGINE_TYPE_GRAPHICS);
SAME_FIELD(MemoryParameters, attributes, NV_MEMORY_ALLOCATION_PARAMS, attr);
SAME_FIELD(MemoryParameters, size, NV_MEMORY_ALLOCATION_PARAMS, size);
static_assert(kOnlyAddresses == NVOS32_ALLOC_FLAGS_VIRTUAL);
static_assert(has_huge_pages(DRF_DEF(OS32, _ATTR, _PAGE_SIZE, _HUGE)) &&
              !has_huge_pages(DRF_DEF(OS32, _ATTR, _PAGE_SIZE, _BIG)));
static_assert(is_on_host(DRF_DEF(OS32, _ATTR, _LOCATION, _PCI)) &&
              !is_on_host(DRF_DEF(OS32, _ATTR, _LOCATION, _ANY)));

using Heap = NVOS32_PARAMETERS;
SAME_REQUEST(HeapControl, Heap, NV_ESC_RM_VID_HEAP_CONTROL);
SAME_FIELD(HeapControl, client, Heap, hRoot);
SAME_FIELD(HeapControl, parent, Heap, hObjectParent);
SAME_FIELD(HeapControl, function, Heap, function);
SAME_FIELD(HeapControl, handle, Heap, data.Free.hMemory);
static_assert(HeapControl::kFree == NVOS32_FUNCTION_FREE);
#define SAME_HEAP_FUNCTION(ours, number, Theirs)                                                       \
  static_assert(HeapControl::ours == (number));                                                        \
  SAME_FIELD(HeapControl, handle, Heap, data.Theirs.hMemory);                                          \
  SAME_FIELD(HeapControl, flags, Heap, data.Theirs.flags);                                             \
  static_assert(offsetof(HeapControl, shape) + 4 * HeapControl::attributes_index(HeapControl::ours) == \
                offsetof(Heap, data.Theirs.attr));                                                     \
  static_assert(offsetof(HeapControl, sizes) + 8 * HeapControl::size_index(HeapControl::ours) ==       \
                offsetof(Heap, data.Theirs.size))
SAME_HEAP_FUNCTION(kAllocate, NVOS32_FUNCTION_ALLOC_SIZE, AllocSize);
SAME_HEAP_FUNCTION(kAllocateTiled, NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT, AllocTiledPitchHeight);
SAME_HEAP_FUNCTION(kAllocateInRange, NVOS32_FUNCTION_ALLOC_SIZE_RANGE, AllocSizeRange);
static_assert(offsetof(HeapControl, shape) == offsetof(Heap, data.AllocTiledPitchHeight.height));

SAME_REQUEST(Duplicate, NVOS55_PARAMETERS, NV_ESC_RM_DUP_OBJECT);
SAME_FIELD(Duplicate, handle, NVOS55_PARAMETERS, hObject);
SAME_FIELD(Duplicate, source_client, NVOS55_PARAMETERS, hClientSrc);
SAME_FIELD(Duplicate, source, NVOS55_PARAMETERS, hObjectSrc);

SAME_REQUEST(Free, NVOS00_PARAMETERS, NV_ESC_RM_FREE);
SAME_FIELD(Free, client, NVOS00_PARAMETERS, hRoot);
SAME_FIELD(Free, handle, NVOS00_PARAMETERS, hObjectOld);

SAME_REQUEST(Control, NVOS54_PARAMETERS, NV_ESC_RM_CONTROL);
SAME_FIELD(Control, object, NVOS54_PARAMETERS, hObject);
SAME_FIELD(Control, command, NVOS54_PARAMETERS, cmd);
SAME_FIELD(Control, parameters, NVOS54_PARAMETERS, params);
SAME_FIELD(Control, parameters_size, NVOS54_PARAMETERS, paramsSize);

using TheirUuid = NV2080_CTRL_GPU_GET_GID_INFO_PARAMS;
static_assert(GetUuid::kCommand == NV2080_CTRL_CMD_GPU_GET_GID_INFO && sizeof(GetUuid) == sizeof(TheirUuid));
SAME_FIELD(GetUuid, text, TheirUuid, data);

using TheirDisable = NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS;
static_assert(DisableChannels::kCommand == NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS &&
              sizeof(DisableChannels) == sizeof(TheirDisable));
SAME_FIELD(DisableChannels, disable, TheirDisable, bDisable);
SAME_FIELD(DisableChannels, count, TheirDisable, numChannels);
SAME_FIELD(DisableChannels, clients, TheirDisable, hClientList);
SAME_FIELD(DisableChannels, channels, TheirDisable, hChannelList);

using OneExport = NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS;
static_assert(ExportObject::kCommand == NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD &&
              sizeof(ExportObject) == sizeof(OneExport));
SAME_FIELD(ExportObject, handle, OneExport, object.data.rmObject.hObject);
SAME_FIELD(ExportObject, descriptor, OneExport, fd);

using ManyExports = NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS;
static_assert(ExportObjects::kCommand == NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD &&
              sizeof(ExportObjects) == sizeof(ManyExports));
SAME_FIELD(ExportObjects, descriptor, ManyExports, fd);
SAME_FIELD(ExportObjects, handles, ManyExports, objects);
SAME_FIELD(ExportObjects, count, ManyExports, numObjects);
SAME_FIELD(ExportObjects, first_place, ManyExports, index);
