"""Helpers for workloads that call the driver and cuBLAS directly."""

import ctypes

from cuda.bindings import driver


class DriverError(Exception):
    def __init__(self, status):
        super().__init__(repr(status))
        self.status = int(status)


def check(result):
    """Unpacks what a binding returns: a status, then any outputs."""
    status, *outputs = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(status)
    return outputs[0] if len(outputs) == 1 else outputs


def status_of(action, *arguments):
    try:
        action(*arguments)
    except DriverError as error:
        return error.status
    return 0


def enter_primary_context():
    check(driver.cuInit(0))
    context = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))
    check(driver.cuCtxSetCurrent(context))
    return context


def create_cublas():
    """Returns cuBLAS's status, the library and the handle."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    handle = ctypes.c_void_p()
    return library.cublasCreate_v2(ctypes.byref(handle)), library, handle
