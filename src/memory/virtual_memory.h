#pragma once

#include <map>
#include <unordered_map>

#include "base/file.h"
#include "memory/gpu.h"

namespace aliquot::memory {

// Charges memory from cuMemCreate, for as long as a handle, a mapping or an exported descriptor holds it.
// Imported memory is charged to whoever created it. Once that process lets go, the driver counts it as the
// importer's, which finds out from NVML.
class VirtualMemory {
 public:
  using Handle = CUmemGenericAllocationHandle;

  explicit VirtualMemory(Gpus& gpus) : gpus_(gpus) {}

  CUresult create(const Handle* handle, size_t size, const CUmemAllocationProp* properties, Call call);
  CUresult release(Handle handle, Call call);
  CUresult retain(const Handle* handle, const void* address, Call call);
  CUresult map(CUdeviceptr address, size_t size, Handle handle, Call call);
  CUresult unmap(CUdeviceptr address, size_t size, Call call);
  CUresult export_handle(const void* exported, Handle handle, CUmemAllocationHandleType type, Call call);

  CUresult import_handle(Call call);

  // The driver is not told when a descriptor closes, so this has to look.
  void drop_closed_exports();

 private:
  struct Memory {
    Gpu* gpu;
    Bytes size;
    unsigned users = 0;  // handles and mappings; NVML lists the memory while there are any
    unsigned exports = 0;
  };
  using MemoryPointer = std::shared_ptr<Memory>;

  struct Mapped {
    MemoryPointer memory;
    size_t size;
  };

  struct Export {
    MemoryPointer memory;
    FileFacts file;
  };

  void finish_using(const std::vector<MemoryPointer>& memories);
  void find_inherited();
  static void end_export(Memory& memory);

  Gpus& gpus_;
  std::mutex mutex_;
  std::unordered_multimap<Handle, MemoryPointer> handles_;  // one entry for each release that is owed
  std::map<CUdeviceptr, Mapped> mappings_;
  std::unordered_map<int, Export> exports_;
  std::atomic<bool> any_held_by_exports_{};
  std::atomic<bool> ever_imported_{};
};

}  // namespace aliquot::memory
