#!/usr/bin/env python3
"""Measures what a call costs bare, under `run` and under `trace`, and memory over ten million traced calls.

Usage: trace_cost.py PATH/TO/aliquot [--simulate]

Each timing fills the ring many times over, so it includes any waiting for the reader.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

CALLS = {
    "cuCtxGetCurrent": 300_000,
    "cuDeviceGetAttribute": 300_000,
    "cuLaunchKernel": 50_000,
    "cuLaunchKernelEx": 50_000,
}
ROUNDS = 5

Process = subprocess.Popen[str]


@contextlib.contextmanager
def started(command: list[str], env: dict[str, str] | None = None) -> Iterator[Process]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as job:
        assert job.stdout
        if not job.stdout.readline():
            sys.exit(f"{' '.join(command)} did not start")
        yield job


def nanoseconds_per_call(job: Process, name: str, count: int) -> float:
    assert job.stdin and job.stdout
    print(name, count, file=job.stdin, flush=True)
    return float(job.stdout.readline())


def measure_calls(commands: dict[str, list[str]], bare_env: dict[str, str]) -> None:
    with contextlib.ExitStack() as stack:
        jobs = {
            way: stack.enter_context(started(command, bare_env if way == "bare" else None))
            for way, command in commands.items()
        }
        print(f"{'ns per call':22}" + "".join(f"{way:>12}" for way in jobs))
        for name, count in CALLS.items():
            rounds = [
                [nanoseconds_per_call(job, name, count) for job in jobs.values()] for _ in range(ROUNDS)
            ]
            print(
                f"{name:22}" + "".join(f"{statistics.median(way):12.0f}" for way in zip(*rounds, strict=True))
            )


def resident_kib_of_children(parent: int) -> dict[str, int]:
    sizes = {}
    for path in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            status = dict(line.split(":", 1) for line in path.read_text().splitlines())
            if int(status["PPid"]) == parent:
                sizes[status["Name"].strip()] = int(status["VmRSS"].split()[0])
    return sizes


def measure_memory(command: list[str]) -> None:
    with started(command) as job:
        for millions in range(1, 11):
            nanoseconds_per_call(job, "cuDeviceGetAttribute", 1_000_000)
            if millions in (1, 5, 10):
                sizes = ", ".join(f"{name} {kib}" for name, kib in resident_kib_of_children(job.pid).items())
                print(f"resident KiB after {millions:2} million calls: {sizes}")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    aliquot, flags = sys.argv[1], sys.argv[2:]
    bare_env = dict(os.environ)
    if "--simulate" in flags:
        bare_env["LD_LIBRARY_PATH"] = str(Path(aliquot).resolve().parents[1] / "lib/aliquot/sim")
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/calls"
        source = Path(__file__).with_name("calls.c")
        subprocess.run(["cc", "-std=gnu11", "-O2", "-o", program, source, "-ldl"], check=True)
        trace = [aliquot, "trace", *flags]
        commands = {
            "bare": [program],
            "run": [aliquot, "run", *flags, "--", program],
            "trace": [*trace, "-o", f"{folder}/text", "--", program],
            "trace json": [*trace, "-o", f"{folder}/json", "--format", "json", "--", program],
        }
        measure_calls(commands, bare_env)
        measure_memory([*trace, "-o", os.devnull, "--", program])


if __name__ == "__main__":
    main()
