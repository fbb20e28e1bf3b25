"""A tenant of gpu-manager or HAMi: PyTorch, or on the simulated GPUs, where that does not start, its like."""

import sys

from protocol import MIB, serve
from simulated import DriverApi


def pytorch():
    import torch
    from torch_base import Torch

    class Tenant(Torch):
        def view(self):
            return [size // MIB for size in torch.cuda.mem_get_info()]

    return Tenant()


class Simulated(DriverApi):
    def compute(self):
        return "nothing"

    def view(self):
        return [size // MIB for size in self.cuda.memory_info()]


if __name__ == "__main__":
    serve({"real": pytorch, "simulated": Simulated}[sys.argv[1]])
