"""PyTorch in a container or, given `simulated`, the same work through the driver API."""

import os
import subprocess
import sys
from pathlib import Path

from protocol import BLOCK_BYTES, MIB, Framework, serve

sys.path.append(str(Path(__file__).parents[2]))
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


if sys.argv[1] == "simulated":
    Base = DriverApi
else:
    from torch_base import Torch as Base


class Contained(Base):
    def setting(self):
        """Its PID, the variables that it started with, and the GPUs' device nodes."""
        nodes = [node.name for node in Path("/dev").glob("nvidia[0-9]*")]
        return [os.getpid(), Path("/proc/self/environ").read_text(), nodes]

    def total_mib(self, library):
        return Cuda(library).get("cuDeviceTotalMem_v2", 0) // MIB

    def compile_ptx(self):
        """The driver loads other libraries of its own for this."""
        cuda = Cuda.start()
        cuda.launch(cuda.function(), 10)
        cuda.cuCtxSynchronize()

    def output_of(self, *command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env={}).stdout


if __name__ == "__main__":
    serve(Contained)
