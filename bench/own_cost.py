#!/usr/bin/env python3
"""Measures what Aliquot itself costs: the start of `run`, and its threads while the GPU is busy and idle.

Usage: own_cost.py PATH/TO/aliquot [--simulate]
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path


def start_milliseconds(command: list[str]) -> float:
    times = []
    for _ in range(11):
        start = time.perf_counter()
        subprocess.run(command, check=True)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def threads_of(pid: int) -> list[Path]:
    threads = [task for task in Path(f"/proc/{pid}/task").iterdir() if task.name != str(pid)]
    return [task for task in threads if (task / "comm").read_text().startswith("aliquot")]


def cpu_seconds(thread: Path) -> float:
    if (thread / "schedstat").exists():
        return int((thread / "schedstat").read_text().split()[0]) / 1e9
    user, system = (thread / "stat").read_text().rpartition(") ")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def wake_ups(threads: list[Path]) -> int:
    lines = [line for thread in threads for line in (thread / "status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if "ctxt_sw" in line)


def measure_threads(run: list[str], flags: list[str]) -> None:
    command = [*run, *flags, "--", run[0], "demo-job"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:

        def work(seconds: float) -> None:
            assert job.stdin and job.stdout
            print("work", seconds, file=job.stdin, flush=True)
            job.stdout.readline()

        work(0.1)
        threads = threads_of(job.pid)
        start, cpu, woken = time.perf_counter(), sum(map(cpu_seconds, threads)), wake_ups(threads)
        work(4)
        busy = 100 * (sum(map(cpu_seconds, threads)) - cpu) / (time.perf_counter() - start)
        woken_busy = wake_ups(threads) - woken
        time.sleep(0.2)
        woken = wake_ups(threads)
        time.sleep(1)
        print(
            f"threads with {' '.join(flags)}: {busy:.1f}% of a core and {woken_busy} wake-ups while busy, "
            f"{wake_ups(threads) - woken} wake-ups in an idle second"
        )


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    run = [sys.argv[1], "run", *sys.argv[2:]]
    alone, under = start_milliseconds(["true"]), start_milliseconds([*run, "--memory", "1GiB", "--", "true"])
    print(f"run -- true: {under - alone:.1f} ms more than true alone, NVML's start included")
    for flags in (["--compute", "99"], ["--compute", "30"], ["--memory", "8GiB"]):
        measure_threads(run, flags)


if __name__ == "__main__":
    main()
