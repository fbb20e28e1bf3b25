"""A tenant of gpu-manager or HAMi: PyTorch, or on the simulated GPUs, where that does not start, its like."""

import sys
from pathlib import Path

from protocol import BLOCK_BYTES, MIB, Framework, serve

sys.path.append(str(Path(__file__).resolve().parents[2]))
from support import Cuda, DriverError  # noqa: E402


def pytorch():
    import torch
    from torch_base import Torch

    class Tenant(Torch):
        def view(self):
            return [size // MIB for size in torch.cuda.mem_get_info()]

    return Tenant()


class Simulated(Framework):
    out_of_memory = DriverError

    def __init__(self):
        super().__init__()
        self.cuda = Cuda.start()
        self.busy = self.cuda.function()

    def step(self):
        for _ in range(20):
            self.cuda.launch(self.busy, 400)
        self.cuda.cuCtxSynchronize()

    def compute(self):
        return "nothing"

    def take_block(self):
        return self.cuda.alloc(BLOCK_BYTES)

    def view(self):
        return [size // MIB for size in self.cuda.memory_info()]


if __name__ == "__main__":
    serve({"real": pytorch, "simulated": Simulated}[sys.argv[1]])
