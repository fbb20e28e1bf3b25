#!/usr/bin/env python3
"""Measures what Aliquot adds to a call as allocations and shares multiply, on the simulated GPUs.

Usage: scale.py PATH/TO/aliquot

A bare process and one in a share take turns at short batches of calls, beside the same neighbours. A figure
is the median difference in CPU time between the two, so the simulator's own cost and a busy machine cancel.
Single launches after a pause are timed by the clock, since they may wait for Aliquot's thread.
"""

import contextlib
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS, BATCH = 41, 300
# In this order each batch of frees has its allocations.
CALLS = {
    "free-small": "free 512 B",
    "allocate-small": "allocate 512 B",
    "allocate-large": "allocate 2 MiB",
    "free-large": "free 2 MiB",
    "query": "memory query",
    "launch": "launch",
    "launch-and-wait": "launch and wait",
}
# Seconds of pause, how many launches, and which percentile of them.
PAUSES = {
    "launch after 3 ms, p99": (0.003, 1000, 99),
    "launch after 30 ms": (0.03, 41, 50),
    "launch after 1.1 s": (1.1, 7, 50),
}
# Of the first process's `wants_until` on the first GPU; see src/share/layout.h.
WANTS_UNTIL_OFFSET = 5120 + 256 + 56

Costs = dict[str, tuple[float, float]]


class Program:
    def __init__(self, stack: contextlib.ExitStack, command: list[str], env: dict[str, str] | None = None):
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
        )
        self.answer()

    def answer(self) -> list[str]:
        assert self.process.stdout
        words: list[str] = self.process.stdout.readline().split()
        if not words:
            sys.exit(f"{self.process.args!r} ended")
        return words

    def time(self, command: str, count: int) -> list[float]:
        """Nanoseconds for each call: CPU in the calling thread, CPU in all threads, and by the clock."""
        print(command, count, file=self.process.stdin, flush=True)
        return [float(word) for word in self.answer()]


def map_state(path: Path) -> mmap.mmap:
    """After a write(), a reader would pay for updating the file's time of access. Shares use a mapping."""
    with path.open("r+b") as state:
        return mmap.mmap(state.fileno(), 0)


def mark_active(states: list[mmap.mmap]) -> None:
    """As if each had just finished a launch. Eighty shares that really did would need many cores."""
    for state in states:
        state[WANTS_UNTIL_OFFSET : WANTS_UNTIL_OFFSET + 8] = time.monotonic_ns().to_bytes(8, "little")


def costs_of(bare: Program, limited: Program, active: list[mmap.mmap]) -> Costs:
    """For each row, the bare cost and what Aliquot adds."""
    samples: dict[str, list[tuple[float, float]]] = {}
    for _ in range(ROUNDS):
        for command, label in CALLS.items():
            mark_active(active)
            if command.startswith("launch"):
                for each in (bare, limited):
                    each.time(command, 1)  # The first after a pause has rows of its own.
            without, within = bare.time(command, BATCH), limited.time(command, BATCH)
            samples.setdefault(label, []).append((without[0], within[0] - without[0]))
            if command.startswith("launch"):
                samples.setdefault(f"{label}, all threads", []).append((without[1], within[1] - without[1]))
    return {
        label: (statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] for pair in pairs))
        for label, pairs in samples.items()
    }


def costs_after_pauses(bare: Program, limited: Program, active: list[mmap.mmap]) -> Costs:
    def launch_after(program: Program, pause: float) -> float:
        # Marking brings the states into the CPU's cache, so some of the pause comes after it.
        time.sleep(pause / 2)
        mark_active(active)
        time.sleep(pause / 2)
        return program.time("launch", 1)[2]

    costs = {}
    for label, (pause, count, percentile) in PAUSES.items():
        without, within = (
            sorted(launch_after(program, pause) for _ in range(count))[count * percentile // 100]
            for program in (bare, limited)
        )
        costs[label] = (without, within - without)
    return costs


def measure(aliquot: Path, program: str, allocations: int, shares: int, is_active: bool) -> Costs:
    with tempfile.TemporaryDirectory() as state, contextlib.ExitStack() as stack:
        os.environ.update(ALIQUOT_STATE_DIR=state, ALIQUOT_SIM_CONTEXT_MIB="16")
        run = [str(aliquot), "run", "--simulate"]
        for _ in range(shares - 1):
            Program(stack, [*run, "--", program])
        active = [map_state(path) for path in Path(state).glob("user-*/*/state") if is_active]
        simulator = aliquot.parent.parent / "lib/aliquot/sim"
        bare = Program(stack, [program], {**os.environ, "LD_LIBRARY_PATH": str(simulator)})
        limited = Program(stack, [*run, "--memory", "8GiB", "--compute", "99", "--", program])
        for each in (bare, limited):
            each.time("hold", allocations)
        return costs_of(bare, limited, active) | costs_after_pauses(bare, limited, active)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    aliquot = Path(sys.argv[1]).resolve()
    cases = {
        "1,000 live": (1_000, 1, False),
        "1,000,000 live": (1_000_000, 1, False),
        "8 idle shares": (1_000, 8, False),
        "80 idle shares": (1_000, 80, False),
        "8 active shares": (1_000, 8, True),
        "80 active shares": (1_000, 80, True),
    }
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/scale"
        subprocess.run(
            ["cc", "-std=gnu11", "-O2", "-o", program, Path(__file__).with_suffix(".c"), "-ldl", "-pthread"],
            check=True,
        )
        columns = {title: measure(aliquot, program, *case) for title, case in cases.items()}
    print("Nanoseconds that Aliquot adds to a call, and in brackets the bare simulator's:")
    print(f"{'':28}" + "".join(f"{title:>18}" for title in columns))
    for label in next(iter(columns.values())):
        cells = [f"{costs[label][1]:.0f} ({costs[label][0]:.0f})" for costs in columns.values()]
        print(f"{label:28}" + "".join(f"{cell:>18}" for cell in cells))


if __name__ == "__main__":
    main()
