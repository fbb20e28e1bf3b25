"""PyTorch in a container or, given `simulated`, the same work through the driver API."""

import os
import subprocess
import sys
from pathlib import Path

from protocol import MIB, serve
from simulated import Cuda, DriverApi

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
