"""Stands in for a framework on the simulated GPUs, where none starts."""

import sys
from pathlib import Path

from protocol import BLOCK_BYTES, Framework

sys.path.append(str(Path(__file__).resolve().parents[2]))
from support import Cuda, DriverError  # noqa: E402


class DriverApi(Framework):
    out_of_memory = DriverError

    def __init__(self):
        super().__init__()
        self.cuda = Cuda.start()
        self.busy = self.cuda.function()

    def step(self):
        for _ in range(20):
            self.cuda.launch(self.busy, 500)
        self.cuda.cuCtxSynchronize()

    def take_block(self):
        return self.cuda.alloc(BLOCK_BYTES)
