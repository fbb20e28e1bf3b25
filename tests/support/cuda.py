"""The CUDA driver API. Handles and device pointers are plain integers."""

import ctypes
import uuid
from ctypes import byref, c_float, c_int, c_uint32, c_uint64, c_void_p

from . import cuda_types as types
from . import ptx
from .library import DriverError, Library

ONE_THREAD = (1, 1, 1, 1, 1, 1, 0)


def kernel_arguments(*values):
    """The `kernelParams` of a kernel whose parameters are 32-bit integers."""
    if not values:
        return None
    cells = [c_uint32(value) for value in values]
    pointers = (c_void_p * len(cells))(*map(ctypes.addressof, cells))
    pointers.cells = cells
    return pointers


class Cuda(Library):
    def __init__(self, name="libcuda.so.1"):
        super().__init__(name)

    @classmethod
    def start(cls, device=0):
        """Initialises CUDA and makes the device's primary context, `self.context`, current."""
        cuda = cls()
        cuda.cuInit(0)
        cuda.context = cuda.use(device)
        return cuda

    def use(self, device):
        context = self.get("cuDevicePrimaryCtxRetain", device)
        self.cuCtxSetCurrent(context)
        return context

    def resolve(self, name, version=12000, per_thread=False):
        """The address that cuGetProcAddress gives, or 0."""
        found = c_uint64()
        self.raw("cuGetProcAddress_v2", name, byref(found), version, 2 if per_thread else 0, None)
        return found.value

    def uuids(self):
        devices = range(self.get("cuDeviceGetCount"))
        raw = [self.get("cuDeviceGetUuid_v2", device, kind=ctypes.c_ubyte * 16) for device in devices]
        return [f"GPU-{uuid.UUID(bytes=bytes(each))}" for each in raw]

    def memory_info(self):
        """Free and total bytes."""
        free, total = c_uint64(), c_uint64()
        self.cuMemGetInfo_v2(byref(free), byref(total))
        return free.value, total.value

    def alloc(self, size):
        return self.get("cuMemAlloc_v2", size)

    def free(self, pointer):
        self.cuMemFree_v2(pointer)

    def alloc_async(self, size, stream=0, pool=None):
        if pool is None:
            return self.get("cuMemAllocAsync", size, stream)
        return self.get("cuMemAllocFromPoolAsync", size, pool, stream)

    def pool(self, device=0, keep=0, shareable=False):
        """A new pool whose release threshold is `keep`."""
        pool = self.get("cuMemPoolCreate", types.PoolProps(types.PINNED, shareable, types.ON_DEVICE, device))
        self.cuMemPoolSetAttribute(pool, types.POOL_RELEASE_THRESHOLD, byref(c_uint64(keep)))
        return pool

    def pool_attribute(self, pool, attribute=types.POOL_RESERVED):
        return self.get("cuMemPoolGetAttribute", pool, attribute, ...)

    def create(self, size, device=0, shareable=False, location=types.ON_DEVICE):
        """A handle to physical memory."""
        properties = types.AllocationProp(types.PINNED, shareable, location, device)
        return self.get("cuMemCreate", size, properties, 0)

    def map(self, handle, size, device=0):
        pointer = self.get("cuMemAddressReserve", size, 0, 0, 0)
        self.cuMemMap(pointer, size, 0, handle, 0)
        self.cuMemSetAccess(pointer, size, types.AccessDesc(types.ON_DEVICE, device, 3), 1)
        return pointer

    def ipc_export(self, pointer):
        """The IPC handle, as text that can be sent to another job."""
        return bytes(self.get("cuIpcGetMemHandle", pointer, kind=types.IpcHandle)).hex()

    def ipc_open(self, text, function="cuIpcOpenMemHandle_v2"):
        pointer = c_uint64()
        by_value = types.IpcHandle.from_buffer_copy(bytes.fromhex(text))
        if code := getattr(self.dll, function)(byref(pointer), by_value, 1):
            raise DriverError(function, code)
        return pointer.value

    def read(self, pointer, size):
        buffer = ctypes.create_string_buffer(size)
        self.cuMemcpyDtoH_v2(buffer, pointer, size)
        return buffer.raw

    def write(self, pointer, data):
        self.cuMemcpyHtoD_v2(pointer, data, len(data))

    def module(self, image=ptx.KERNELS):
        return self.get("cuModuleLoadData", image)

    def library(self, image=ptx.KERNELS):
        return self.get("cuLibraryLoadData", image, None, None, 0, None, None, 0)

    def function(self, name="busy", image=ptx.KERNELS):
        """Loads the image into the current context and returns one of its kernels."""
        return self.get("cuModuleGetFunction", self.module(image), name)

    def launch(self, function, *values, stream=0, entry="cuLaunchKernel"):
        self.call(entry, function, *ONE_THREAD, stream, kernel_arguments(*values), None)

    def stream(self, blocking=False):
        return self.get("cuStreamCreate", 0 if blocking else 1)

    def event(self, timed=False):
        return self.get("cuEventCreate", 0 if timed else 2)

    def record(self, stream=0, timed=False):
        event = self.event(timed)
        self.cuEventRecord(event, stream)
        return event

    def elapsed_ms(self, start, end):
        self.cuEventSynchronize(end)
        return self.get("cuEventElapsedTime", start, end, kind=c_float)

    def capture(self, stream, action, mode=types.CAPTURE_GLOBAL):
        """The graph of what `action()` submits to the stream."""
        self.cuStreamBeginCapture_v2(stream, mode)
        action()
        return self.get("cuStreamEndCapture", stream, ...)

    def exchange_capture_mode(self, mode):
        value = c_int(mode)
        self.cuThreadExchangeStreamCaptureMode(byref(value))
        return value.value

    def add_kernel_node(self, graph, function, *values):
        arguments = kernel_arguments(*values)
        params = types.KernelNodeParams(function, *ONE_THREAD, ctypes.cast(arguments, c_void_p))
        return self.get("cuGraphAddKernelNode_v2", graph, None, 0, params)

    def nodes(self, graph):
        count = c_uint64(self.get("cuGraphGetNodes", graph, None, ...))
        nodes = (c_uint64 * count.value)()
        self.cuGraphGetNodes(graph, nodes, byref(count))
        return list(nodes)

    def instantiate(self, graph, flags=0):
        return self.get("cuGraphInstantiateWithFlags", graph, flags)

    def graph_memory(self, attribute=types.GRAPH_RESERVED, device=0):
        return self.get("cuDeviceGetGraphMemAttribute", device, attribute, ...)
