"""The driver's own account of memory, read outside every share, and what it must say of a share."""

import contextlib
import os
import threading
import time

SUCCESS = 0
OUT_OF_MEMORY = 2
# What a share's figure may differ from the driver's by: a few of its 2 MiB pages.
DRIFT_MIB = 8


class Card:
    def __init__(self, monitor):
        self._monitor = monitor
        self._lock = threading.Lock()

    def total_mib(self):
        with self._lock:
            return self._monitor.call("memory")["v2"]["total"]

    def held_by_all_mib(self):
        with self._lock:
            return sum(mib for _, mib in self._monitor.call("processes"))

    def held_mib(self, *workers):
        """What the workers and their descendants hold."""
        with self._lock:
            processes = self._monitor.call("processes")
        groups = {worker.pid for worker in workers}
        held = []
        for pid, mib in processes:
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(pid) in groups:
                    held.append(mib)
        assert held, f"NVML lists no process of {sorted(groups)}, only {processes}"
        return sum(held)


def used_mib(worker):
    """The use that CUDA reports to a worker running allocations.py."""
    view = worker.call("view")
    return view["total"] - view["free"]


def expect_use(worker, expected_mib, when, drift_mib=DRIFT_MIB):
    """Allows a moment, because a share learns in the background what the driver took for itself."""
    deadline = time.monotonic() + 2
    while abs((used := used_mib(worker)) - expected_mib) > drift_mib:
        if time.monotonic() > deadline:
            raise worker.error(f"{when}, the share reports {used} MiB in use instead of {expected_mib}")
        time.sleep(0.05)


def expect_full(worker, held_mib, quota_mib, slack_mib):
    assert quota_mib - slack_mib <= held_mib <= quota_mib, worker.describe(
        f"holds {held_mib} MiB when refused; expected {quota_mib - slack_mib} to {quota_mib}"
    )
