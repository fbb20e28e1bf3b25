"""Takes memory through one release of the shared CUDA runtime. Usage: runtime_library.py LIBRARY"""

import ctypes
import sys

from protocol import BLOCK_BYTES, MIB, serve


class Runtime:
    def __init__(self):
        self.library = ctypes.CDLL(sys.argv[1])

    def major_version(self):
        version = ctypes.c_int()
        if status := self.library.cudaRuntimeGetVersion(ctypes.byref(version)):
            raise RuntimeError(f"cudaRuntimeGetVersion returned {status}")
        return version.value // 1000

    def fill(self, most_mib):
        """Takes blocks and keeps them. Returns the status of the first refusal, or 0."""
        block = ctypes.c_void_p()
        for _ in range(most_mib * MIB // BLOCK_BYTES):
            if status := self.library.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(BLOCK_BYTES)):
                return status
        return 0


if __name__ == "__main__":
    serve(Runtime)
