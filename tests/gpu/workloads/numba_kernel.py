"""A Numba kernel on Numba's own device arrays."""

import numpy as np
from numba import cuda
from protocol import BLOCK_BYTES, ELEMENTS, PASSES, Framework, fingerprint, serve

# At its first compilation numba-cuda 0.30 looks this function up, and NumPy 2.5 no longer has it.
if not hasattr(np, "row_stack"):
    np.row_stack = lambda arrays: np.vstack(arrays)


@cuda.jit
def halve_and_add(values):
    index = cuda.grid(1)
    values[index] = values[index] * 0.5 + 1


def launch(array):
    halve_and_add[array.size // 256, 256](array)


class Numba(Framework):
    # The class differs between releases. The text tells.
    out_of_memory = Exception

    def __init__(self):
        super().__init__()
        self.data = cuda.to_device(np.zeros(ELEMENTS, np.float32))

    def step(self):
        for _ in range(PASSES):
            launch(self.data)
        cuda.synchronize()

    def compute(self):
        values = cuda.to_device(np.random.default_rng(0).standard_normal(4096, np.float32))
        launch(values)
        return fingerprint(values.copy_to_host())

    def take_block(self):
        return cuda.device_array(BLOCK_BYTES, np.uint8)

    def empty_cache(self):
        cuda.current_context().memory_manager.deallocations.clear()


if __name__ == "__main__":
    serve(Numba)
