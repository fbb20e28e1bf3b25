"""Builds the CUDA C++ workloads with nvcc."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .launcher import WORKLOADS, require_tool

RECIPES = {
    "loads": ("loads.cu",),
    "static_runtime": ("runtime_app.cu", "-cudart=static"),
    "shared_runtime": ("runtime_app.cu", "-cudart=shared"),
    "per_thread_streams": ("runtime_app.cu", "--default-stream=per-thread"),
}


class Programs:
    """Builds all of them side by side in the background; programs[name] waits for one and gives its path."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._nvcc = shutil.which("nvcc")
        self._builders = ThreadPoolExecutor(len(RECIPES))
        self._builds = {name: self._builders.submit(self._build, name) for name in RECIPES if self._nvcc}

    def __getitem__(self, name) -> Path:
        require_tool("nvcc")
        return self._builds[name].result()

    def close(self):
        self._builders.shutdown()

    def _build(self, name):
        source, *flags = RECIPES[name]
        program = self._folder / name
        toolkit = Path(self._nvcc).resolve().parent.parent
        command = [self._nvcc, "-O2", "-std=c++17", "-arch=native", *flags, WORKLOADS / source, "-o", program]
        command += ["-Xlinker", f"-rpath={toolkit}/lib64:{toolkit}/lib"]
        built = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert built.returncode == 0, f"nvcc could not build {name}:\n{built.stdout}{built.stderr}"
        return program
