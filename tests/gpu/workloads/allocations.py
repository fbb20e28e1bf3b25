"""Takes and frees memory through the driver API. Usage: allocations.py [no_context]

Sizes are in MiB. A command that the quota may refuse returns the driver's status.
"""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import driver
from driver_api import check, create_cublas, enter_primary_context, status_of
from protocol import MIB, serve

PINNED = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
LOCATIONS = {
    "device": driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE,
    "host": driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA,
}


def on_new_thread(action, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(action, *arguments).result()


class Allocations:
    def __init__(self):
        self.pointers = []
        self.pools = {}
        if "no_context" in sys.argv:
            check(driver.cuInit(0))
        else:
            self._open_context()

    def open_context(self):
        return status_of(self._open_context)

    def view(self):
        free, total = check(driver.cuMemGetInfo())
        device_total = check(driver.cuDeviceTotalMem(0))
        return {"free": free // MIB, "total": total // MIB, "device_total": device_total // MIB}

    def take(self, route, mib):
        return status_of(lambda: self.pointers.append(self._allocate(route, mib * MIB)))

    def fill(self, block_mib, most_mib, *routes):
        """Takes blocks by each route in turn. Returns the last status and the amount taken."""
        taken = 0
        for route in itertools.cycle(routes):
            status = self.take(route, block_mib)
            if status == 0:
                taken += block_mib
            if status != 0 or taken >= most_mib:
                check(driver.cuCtxSynchronize())
                return status, taken

    def free_all(self, way):
        """Returns the distinct statuses, and keeps the pointers that the driver would not free."""
        check(driver.cuCtxSynchronize())
        free = {"plain": driver.cuMemFree, "async": lambda p: driver.cuMemFreeAsync(p, self.stream)}[way]
        statuses = [int(free(pointer)[0]) for pointer in self.pointers]
        self.pointers = list(itertools.compress(self.pointers, statuses))
        check(driver.cuStreamSynchronize(self.stream))
        return sorted(set(statuses))

    def trim(self):
        check(driver.cuCtxSynchronize())
        for pool in (check(driver.cuDeviceGetDefaultMemPool(0)), *self.pools.values()):
            check(driver.cuMemPoolTrimTo(pool, 0))
        check(driver.cuDeviceGraphMemTrim(0))

    def take_most_on_threads(self, order):
        """Four threads each ask for 92% of the free memory: in turn, or once all have read the figure."""
        at_once = order == "at_once"
        all_have_read = threading.Barrier(4 if at_once else 1)

        def take_most(_):
            check(driver.cuCtxSetCurrent(self.context))
            free, _ = check(driver.cuMemGetInfo())
            all_have_read.wait(10)
            return status_of(lambda: self.pointers.append(self._allocate("plain", max(free * 92 // 100, 1))))

        if not at_once:
            return [on_new_thread(take_most, number) for number in range(4)]
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(take_most, range(4)))

    def create_on_new_thread(self, location, mib):
        properties = driver.CUmemAllocationProp()
        properties.type = PINNED
        properties.location.type = LOCATIONS[location]
        properties.location.id = 0
        return int(on_new_thread(driver.cuMemCreate, mib * MIB, properties, 0)[0])

    def take_array(self, mib):
        shape = driver.CUDA_ARRAY_DESCRIPTOR()
        shape.Format = driver.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT8
        shape.NumChannels = 4
        shape.Width = 16384
        shape.Height = mib * MIB // (4 * 16384)
        return int(driver.cuArrayCreate(shape)[0])

    def load_module(self, mib):
        lines = (".version 8.0", ".target sm_75", ".address_size 64", f".visible .global .b8 t[{mib * MIB}];")
        image = "\n".join(lines).encode() + b"\n\0"
        return status_of(lambda: check(driver.cuModuleGetGlobal(check(driver.cuModuleLoadData(image)), b"t")))

    def set_stack(self, bytes_per_thread):
        return int(driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_STACK_SIZE, bytes_per_thread)[0])

    def open_cublas(self):
        return create_cublas()[0]

    def inspect_allocation(self):
        pointer = self._allocate("plain", 4 * MIB)
        attribute = driver.CUpointer_attribute
        kind = check(driver.cuPointerGetAttribute(attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer))
        managed = check(driver.cuPointerGetAttribute(attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED, pointer))
        return {
            "on_device": int(kind) == int(driver.CUmemorytype.CU_MEMORYTYPE_DEVICE),
            "managed": bool(managed),
            "export_status": int(driver.cuIpcGetMemHandle(pointer)[0]),
        }

    def _open_context(self):
        self.context = enter_primary_context()
        self.stream = check(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def _allocate(self, route, size):
        match route:
            case "plain":
                return check(driver.cuMemAlloc(size))
            case "pitched":
                return check(driver.cuMemAllocPitch(16384, size // 16384, 4))[0]
            case "managed":
                flags = int(driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)
                pointer = check(driver.cuMemAllocManaged(size, flags))
                check(driver.cuMemsetD8(pointer, 1, size))
                return pointer
            case "async":
                return check(driver.cuMemAllocAsync(size, self.stream))
            case "first_pool" | "second_pool":
                return check(driver.cuMemAllocFromPoolAsync(size, self._pool(route), self.stream))
            case "graph":
                return self._allocate_in_graph(size)
        raise ValueError(f"unknown route {route}")

    def _pool(self, name):
        """A pool that keeps all freed memory until it is trimmed."""
        if name not in self.pools:
            properties = driver.CUmemPoolProps()
            properties.allocType = PINNED
            properties.location.type = LOCATIONS["device"]
            properties.location.id = 0
            self.pools[name] = check(driver.cuMemPoolCreate(properties))
            threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            check(driver.cuMemPoolSetAttribute(self.pools[name], threshold, driver.cuuint64_t(1 << 40)))
        return self.pools[name]

    def _allocate_in_graph(self, size):
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        check(driver.cuStreamBeginCapture(self.stream, mode))
        pointer = check(driver.cuMemAllocAsync(size, self.stream))
        graph = check(driver.cuStreamEndCapture(self.stream))
        check(driver.cuGraphLaunch(check(driver.cuGraphInstantiate(graph, 0)), self.stream))
        check(driver.cuStreamSynchronize(self.stream))
        return pointer


if __name__ == "__main__":
    serve(Allocations)
