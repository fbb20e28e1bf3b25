"""The structures and constants of cuda.h that tests use."""

from ctypes import c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

from .library import structure

INVALID_VALUE = 1
OUT_OF_MEMORY = 2
NOT_INITIALIZED = 3
DEINITIALIZED = 4
NO_DEVICE = 100
INVALID_DEVICE = 101
INVALID_CONTEXT = 201
INVALID_HANDLE = 400
NOT_FOUND = 500
NOT_READY = 600
CONTEXT_IS_DESTROYED = 709
NOT_SUPPORTED = 801
CAPTURE_UNSUPPORTED = 900
CAPTURE_INVALIDATED = 901
CAPTURED_EVENT = 907
UNKNOWN = 999

STREAM_LEGACY, STREAM_PER_THREAD = 1, 2
CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED = 0, 1, 2
LIMIT_STACK, LIMIT_PRINTF, LIMIT_HEAP = 0, 1, 2
POOL_RELEASE_THRESHOLD, POOL_RESERVED, POOL_USED = 4, 5, 7
GRAPH_USED, GRAPH_RESERVED = 0, 2
ON_DEVICE, ON_HOST, ON_HOST_NUMA = 1, 2, 3
MEMORY_HOST, MEMORY_DEVICE = 1, 2
PINNED = 1
HANDLE_FD = 1
FORMAT_FLOAT = 0x20
ARRAY_DEFERRED_MAPPING = 0x80

LAUNCH_SHAPE = (c_uint, "grid_x grid_y grid_z block_x block_y block_z shared_bytes")

LaunchConfig = structure("LaunchConfig", LAUNCH_SHAPE, (c_void_p, "stream attributes"), (c_uint, "count"))
LaunchParams = structure("LaunchParams", (c_void_p, "function"), LAUNCH_SHAPE, (c_void_p, "stream arguments"))
KernelNodeParams = structure(
    "KernelNodeParams", (c_void_p, "function"), LAUNCH_SHAPE, (c_void_p, "arguments extra kernel context")
)
InstantiateParams = structure(
    "InstantiateParams", (c_uint64, "flags"), (c_void_p, "upload_stream error_node"), (c_int, "result")
)
AllocationProp = structure(
    "AllocationProp", (c_int, "type handle_types location_type location"), (c_uint64, "win32 flags")
)
PoolProps = structure(
    "PoolProps",
    (c_int, "type handle_types location_type location"),
    (c_size_t, "win32 max_size"),
    (c_ubyte * 56, "reserved"),
)
AllocNodeParams = structure(
    "AllocNodeParams", (PoolProps, "pool"), (c_void_p, "access"), (c_size_t, "access_count size pointer")
)
AccessDesc = structure("AccessDesc", (c_int, "location_type location flags"))
ArrayDescriptor = structure("ArrayDescriptor", (c_size_t, "width height"), (c_uint, "format channels"))
Array3DDescriptor = structure(
    "Array3DDescriptor", (c_size_t, "width height depth"), (c_uint, "format channels flags")
)
MemoryRequirements = structure("MemoryRequirements", (c_size_t, "size alignment"), (c_uint * 4, "reserved"))
Copy2D = structure(
    "Copy2D",
    (c_size_t, "src_x src_y"),
    (c_int, "src_type"),
    (c_size_t, "src_host src_device src_array src_pitch dst_x dst_y"),
    (c_int, "dst_type"),
    (c_size_t, "dst_host dst_device dst_array dst_pitch width height"),
)
ExternalMemoryDesc = structure(
    "ExternalMemoryDesc", (c_int, "type"), (c_uint64, "fd name size"), (c_uint * 17, "flags")
)
ExternalBufferDesc = structure("ExternalBufferDesc", (c_uint64, "offset size"), (c_uint * 17, "flags"))
IpcHandle = structure("IpcHandle", (c_ubyte * 64, "data"))
