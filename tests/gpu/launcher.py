"""Starts programs bare or in shares, and ends them."""

import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from .worker import EXIT_SECONDS, Worker

WORKLOADS = Path(__file__).parent / "workloads"


def require_modules(*names):
    """Skips the test unless the modules are installed, without importing the last part of any name."""
    for name in names:
        try:
            found = importlib.util.find_spec(name)
        except ModuleNotFoundError:
            found = None
        if found is None:
            pytest.skip(f"the Python module {name} is not installed")


def require_tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


def script(name, *arguments):
    return [sys.executable, WORKLOADS / name, *arguments]


@dataclass(frozen=True)
class Place:
    """Where programs run: in one share, or on the bare driver if the prefix is empty."""

    launcher: "Launcher"
    prefix: tuple[str, ...]

    def start(self, command, **env) -> Worker:
        return self.launcher.start([*self.prefix, *map(str, command)], env, in_share=bool(self.prefix))

    def run(self, command, seconds=30) -> subprocess.CompletedProcess:
        # Unlike subprocess's own timeout, this also ends descendants, which would keep using the GPU.
        return subprocess.run(
            ["timeout", "--signal=KILL", str(seconds), *self.prefix, *map(str, command)],
            env=self.launcher.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=seconds + 5,
        )


class Launcher:
    """Has a state folder of its own, so that it can outlive a test."""

    def __init__(self, aliquot: Path, folder: Path):
        self._aliquot = aliquot
        self._folder = folder
        self._numbers = itertools.count()
        self._workers = []
        self._in_shares = []
        state = folder / "state"
        state.mkdir()
        self.env = os.environ | {
            "ALIQUOT_STATE_DIR": str(state),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONFAULTHANDLER": "1",
        }
        self.bare = Place(self, ())

    def share(self, memory_mib=None, compute=None, more=()) -> Place:
        flags = ["--name", f"share{next(self._numbers)}", *map(str, more)]
        if memory_mib is not None:
            flags += ["--memory", f"{memory_mib}MiB"]
        if compute is not None:
            flags += ["--compute", str(compute)]
        return Place(self, (str(self._aliquot), "run", *flags, "--"))

    def start(self, command, env, in_share) -> Worker:
        folder = self._folder / f"worker{next(self._numbers)}"
        folder.mkdir()
        # With empty caches, a program in a share compiles for itself instead of reusing its bare twin's work.
        caches = ("CUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        env = self.env | {name: str(folder / name.lower()) for name in caches} | env
        worker = Worker(command, env, folder / "stderr")
        self._workers.append(worker)
        if in_share:
            self._in_shares.append(worker)
        return worker

    def stop_all(self):
        """Fails if a program in a share, healthy so far, hangs or crashes on its way out."""
        for worker in self._workers:
            worker.ask_to_exit()
        deadline = time.monotonic() + EXIT_SECONDS
        statuses = {worker: worker.stop(deadline - time.monotonic()) for worker in self._workers}
        unclean = [
            worker.describe(f"exited with status {statuses[worker]}")
            for worker in self._in_shares
            if statuses[worker] != 0 and not worker.failure
        ]
        if unclean:
            pytest.fail("\n\n".join(unclean), pytrace=False)
