"""CuPy, with its default memory pool."""

import cupy
import numpy as np
from protocol import BLOCK_BYTES, ELEMENTS, PASSES, Framework, fingerprint, serve


class Cupy(Framework):
    out_of_memory = cupy.cuda.memory.OutOfMemoryError

    def __init__(self):
        super().__init__()
        self.data = cupy.zeros(ELEMENTS, cupy.float32)

    def step(self):
        for _ in range(PASSES):
            self.data += 1
        cupy.cuda.Device().synchronize()

    def compute(self):
        matrix = cupy.asarray(np.random.default_rng(0).standard_normal((128, 128), np.float32))
        return fingerprint(cupy.asnumpy(cupy.tanh(matrix @ matrix)))

    def take_block(self):
        return cupy.zeros(BLOCK_BYTES, cupy.uint8)

    def empty_cache(self):
        cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    serve(Cupy)
