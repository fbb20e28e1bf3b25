#!/usr/bin/env python3
"""Times `ps` and a scrape with 256 shares and 1,024 CUDA processes, on the simulated GPUs.

Usage: survey_cost.py PATH/TO/aliquot
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable

SHARES, PROCESSES_EACH = 256, 4
# The simulator holds 512 processes, so later shares get simulators of their own, which NVML does not list.
SHARES_OF_A_SIMULATOR = 120

# A forked child joins its share anew, and costs far less memory than a new interpreter.
TENANTS = """
import ctypes, os, sys
os.environ["ALIQUOT_STATE_DIR"] += sys.argv[2]
os.makedirs(os.environ["ALIQUOT_STATE_DIR"], exist_ok=True)
all(os.fork() for _ in range(int(sys.argv[1]) - 1))
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
failed = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), os.getpid() % 2)
os.write(1, b"F" if failed else b".")
os.read(0, 1)
"""


def start_shares(aliquot: str, stack: contextlib.ExitStack) -> None:
    for number in range(SHARES):
        flags = ["--simulate", "--name", f"share{number}", "--compute", "50"]
        command = [aliquot, "run", *flags, "--", sys.executable, "-S", "-c", TENANTS, str(PROCESSES_EACH)]
        command.append("/.more" * (number // SHARES_OF_A_SIMULATOR))
        job = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert job.stdout
        if job.stdout.read(PROCESSES_EACH) != b"." * PROCESSES_EACH:
            sys.exit(f"the processes of share{number} did not start")


def report(label: str, action: Callable[[], bytes]) -> None:
    times = []
    for _ in range(21):
        start = time.perf_counter()
        size = len(action())
        times.append(1000 * (time.perf_counter() - start))
    print(
        f"{label}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms, {size // 1024} KiB"
    )


def measure(aliquot: str) -> None:
    def printed(*words: str) -> bytes:
        return subprocess.check_output([aliquot, *words, "--simulate"])

    shares = json.loads(printed("ps", "--json"))["shares"]
    print(
        f"{len(shares)} shares, {sum(len(use['processes']) for s in shares for use in s['gpus'])} processes"
    )
    report("ps", lambda: printed("ps"))
    report("ps --json", lambda: printed("ps", "--json"))
    report("metrics", lambda: printed("metrics"))
    command = [aliquot, "metrics", "--simulate", "--listen", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            address = server.stderr.readline().split()[-1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            report("a scrape", lambda: direct.open(address).read())
        finally:
            server.terminate()


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.environ.update(ALIQUOT_STATE_DIR=folder, ALIQUOT_SIM_CONTEXT_MIB="16")
        start_shares(sys.argv[1], stack)
        measure(sys.argv[1])


if __name__ == "__main__":
    main()
