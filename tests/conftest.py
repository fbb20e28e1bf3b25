"""Fixtures and markers shared by every Python test."""

import functools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import Jobs, Simulator
from support.builds import headers_of
from support.sanitizers import Sanitizers
from support.timing import Timing

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD_DIR = Path(os.environ.get("ALIQUOT_BUILD_DIR", REPOSITORY / "build")).resolve()

# Run in a child, so that the test process never loads a driver.
GPU_PROBE = """
import ctypes, sys
try:
    code = ctypes.CDLL("libcuda.so.1").cuInit(0)
except OSError:
    sys.exit("libcuda.so.1 is not installed")
sys.exit(f"cuInit returned {code}" if code else 0)
"""


@functools.cache
def why_no_gpu():
    probe = subprocess.run([sys.executable, "-c", GPU_PROBE], capture_output=True, text=True, timeout=100)
    if probe.returncode == 0:
        return None
    return probe.stderr.strip() or f"the probe exited with {probe.returncode}"


def pytest_configure(config):
    # A command in the background or under nohup starts with these ignored, which its jobs would inherit.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    config.addinivalue_line("markers", "gpu: needs a real NVIDIA GPU, and is skipped without one")
    config.addinivalue_line("markers", "guest: needs a real kubelet, and runs in ./dev test-cluster")
    config.addinivalue_line("markers", "measures_time: a figure that is out of range is measured again")
    config.addinivalue_line("markers", "release: needs a build of its own, and runs in ./dev test-release")
    config.pluginmanager.register(Timing())
    if (runtime := BUILD_DIR / "sanitizer.so").exists():
        config.pluginmanager.register(Sanitizers(runtime))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(f"no real GPU: {reason}")
    if item.get_closest_marker("release") and not os.environ.get("ALIQUOT_RELEASE_DIR"):
        pytest.skip("needs a build of its own: ./dev test-release")


@pytest.fixture(scope="session")
def build_dir():
    return BUILD_DIR


@pytest.fixture(scope="session")
def cuda_major(build_dir):
    """Of the build's headers, and so of its simulated driver."""
    header = next(headers_of(build_dir).rglob("cuda.h")).read_text()
    return int(re.search(r"#define CUDA_VERSION (\d+)", header)[1]) // 1000


@pytest.fixture(scope="session")
def aliquot(build_dir):
    return build_dir / "bin" / "aliquot"


@pytest.fixture(autouse=True)
def state_dir(request, tmp_path_factory, monkeypatch):
    """A fresh state folder, and so a fresh pair of simulated GPUs."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("ALIQUOT_STATE_DIR", str(folder))
    if not request.node.get_closest_marker("gpu"):
        # A scheduler's choice among the real GPUs says nothing about the simulated ones.
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return folder


@pytest.fixture
def jobs():
    """Runs functions in child processes, and kills those that are left when the test ends."""
    with Jobs() as started:
        yield started


@pytest.fixture
def sim(build_dir, state_dir):
    return Simulator(build_dir, state_dir)


@pytest.fixture(scope="session")
def share(aliquot):
    """share("--memory", "1GiB") is the prefix that runs a command in such a share of the simulated GPUs."""
    return lambda *flags: [str(aliquot), "run", "--simulate", *map(str, flags), "--"]
