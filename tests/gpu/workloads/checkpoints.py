"""Holds memory through the driver API, or checkpoints another process with the driver's own calls."""

import ctypes
import time

from protocol import MIB, serve


class Driver:
    def __init__(self):
        self._cuda = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)

    def _call(self, name, *arguments):
        if code := getattr(self._cuda, name)(*arguments):
            raise RuntimeError(f"{name} returned {code}")

    def hold(self, mib):
        context = ctypes.c_void_p()
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._call("cuCtxSetCurrent", context)
        if mib > 0:
            self._call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(mib * MIB))

    def fill(self, leaving_mib):
        self.hold(0)
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        self.hold(free.value // MIB - leaving_mib)

    def count_gpus_with_nvml(self):
        nvml, count = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint()
        return nvml.nvmlInit_v2(), nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)), count.value > 0

    def time_a_call(self):
        start = time.monotonic()
        self._call("cuCtxSynchronize")
        return time.monotonic() - start

    def time_steps(self, pid, *steps):
        start = time.monotonic()
        for step in steps:
            self._call(f"cuCheckpointProcess{step}", pid, (ctypes.c_uint64 * 8)())
        return time.monotonic() - start


if __name__ == "__main__":
    serve(Driver)
