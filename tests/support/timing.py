"""Gives the tests that measure time a fair try on a virtual machine.

Such a machine now and then stands still for 100 ms, so a figure that is out of range is measured again. And a
busy host is slow to give back a CPU that has slept: every wake-up is then late, for minutes on end, and the
simulated GPU idles meanwhile. Linux counts that as stolen time. A CPU that never sleeps loses far less.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

TRIES = 3
MOST_STOLEN = 0.02
# More would be a waste, and might use up a container's quota of CPU time.
MOST_KEPT_AWAKE = 4

# Where the scheduler divides time among sessions first, only the session's own niceness counts.
SPIN = """
import contextlib, os, pathlib, sys
os.setsid()
with contextlib.suppress(OSError):
    pathlib.Path("/proc/self/autogroup").write_text("19")
os.sched_setaffinity(0, [int(sys.argv[1])])
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
while os.getppid() == int(sys.argv[2]):
    pass
"""


def stolen_seconds():
    """Since the boot, on the average CPU."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / os.cpu_count()


class Timing:
    """The pytest plugin."""

    def __init__(self):
        self.is_host_busy = False

    def pytest_collection_modifyitems(self, config, items):
        if not config.pluginmanager.hasplugin("rerunfailures"):
            return
        for item in items:
            if item.get_closest_marker("measures_time"):
                # A job that crashes or hangs is never retried.
                item.add_marker(pytest.mark.flaky(reruns=TRIES - 1, only_rerun=["^AssertionError"]))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        if not item.get_closest_marker("measures_time") or item.get_closest_marker("gpu"):
            return (yield)
        cpus = os.sched_getaffinity(0)
        awake = cpus if self.is_host_busy and len(cpus) <= MOST_KEPT_AWAKE else []
        spinners = [
            subprocess.Popen([sys.executable, "-c", SPIN, str(cpu), str(os.getpid())]) for cpu in awake
        ]
        began, stolen_before = time.monotonic(), stolen_seconds()

        def stolen():
            return (stolen_seconds() - stolen_before) / max(time.monotonic() - began, 1)

        try:
            return (yield)
        finally:
            self.is_host_busy = self.is_host_busy or stolen() > MOST_STOLEN
            for spinner in spinners:
                spinner.kill()
                spinner.wait()
