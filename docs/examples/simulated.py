"""A stand-in for a framework, for following the guides on the simulated GPUs."""

import os
import sys
from ctypes import CDLL, byref, c_size_t, c_uint, c_void_p, pointer

cuda = CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if error := getattr(cuda, function)(*arguments):
        sys.exit(f"{function} failed with error {error}")


class Model:
    def __init__(self, gib: int) -> None:
        context, module, self.kernel = c_void_p(), c_void_p(), c_void_p()
        call("cuInit", 0)
        call("cuDeviceGetCount", byref(gpus := c_uint()))
        call("cuDevicePrimaryCtxRetain", byref(context), int(os.environ.get("LOCAL_RANK", 0)) % gpus.value)
        call("cuCtxSetCurrent", context)
        call("cuModuleLoadData", byref(module), b"The simulator loads anything.")
        call("cuModuleGetFunction", byref(self.kernel), module, b"busy")
        for _ in range(gib):
            call("cuMemAlloc_v2", byref(c_void_p()), c_size_t(1 << 30))

    def run(self, milliseconds: int) -> None:
        parameters = pointer(pointer(c_uint(1000 * milliseconds)))
        call("cuLaunchKernel", self.kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")
