"""What /proc tells of processes."""

import contextlib
import os
import re
import time
from pathlib import Path

from .waiting import until


def state_of(pid):
    """The kernel's letter for a process or a thread. X is for one that is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def is_alive(pid):
    return state_of(pid) not in "ZX"


def status_of(pid, field):
    """A number from its file `status`."""
    return int(re.search(rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1])


def find_processes(file, test):
    """The PIDs of those whose file of that name has a text that passes the test."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if test(Path("/proc", pid, file).read_text(errors="replace")):
                found.append(int(pid))
    return found


def threads_of(*pids):
    return [int(task.name) for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]


def sleeps_of(thread):
    """How often it has begun to wait."""
    return status_of(thread, "voluntary_ctxt_switches")


def wait_for_rounds(thread, count):
    """Until a thread that sleeps once in each round of a loop has done so many more, each from its start."""
    goal = sleeps_of(thread) + count + 1
    until(lambda: sleeps_of(thread) >= goal)


def wait_until_asleep(*pids, seconds):
    """Until all their threads sleep through that long. One that only lacks a CPU is not asleep."""

    def look():
        return [(state_of(thread), sleeps_of(thread)) for thread in threads_of(*pids)]

    def stays_asleep():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A thread has ended.
            before = look()
            if {state for state, _ in before} == {"S"}:
                time.sleep(seconds)
                return look() == before

    until(stays_asleep)
