"""Kills, stops, crowds, forks, failing calls and damaged files, on the simulated GPUs."""

import argparse
import collections
import math
import os
import random
import resource
import shlex
import signal
import sys
import time
from pathlib import Path

from .faults import Fault, Unavailable
from .plan import PARTS, Soak


def positive(text):
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_flags():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="by default a new one")
    parser.add_argument("--scale", type=positive, default=1.0, help="how much of the full soak to run")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases with this in their label")
    parser.add_argument("--patience", type=positive, default=120, metavar="SECONDS", help="what makes a hang")
    flags = parser.parse_args()
    for part in set(flags.parts) - set(PARTS):
        parser.error(f"there is no part '{part}'; choose from {', '.join(PARTS)}")
    return flags


def run_part(soak, part, flags):
    """Gives how many cases passed, failed and could not run."""
    began, counts, outcomes = time.monotonic(), collections.Counter(), collections.Counter()
    for label, case in soak.cases(part, flags.scale):
        if flags.match not in label:
            continue
        try:
            counts += soak.run(label, case)
            outcomes["passed"] += 1
        except Unavailable as reason:
            print(f"SKIPPED {label}: {reason}")
            outcomes["skipped"] += 1
        except Fault as fault:
            again = (
                f"./dev soak {part} --seed {soak.seed} --scale {flags.scale:g} --match {shlex.quote(label)}"
            )
            print(f"FAILED {label}: {type(fault).__name__}: {str(fault).rstrip()}\n  again: {again}")
            outcomes["failed"] += 1
    print(f"{part}: {listed(outcomes) or 'no cases'} in {time.monotonic() - began:.0f} s. {listed(counts)}")
    return outcomes


def listed(counts):
    return ", ".join(f"{count:,} {what}" for what, count in sorted(counts.items()))


def main():
    flags = parse_flags()
    sys.stdout.reconfigure(line_buffering=True)
    # Stopped workers would otherwise stay for ever.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soak = Soak(Path(os.environ["ALIQUOT_BUILD_DIR"]), flags.seed, flags.patience)
    print(f"seed {flags.seed}, scale {flags.scale:g}")
    began, outcomes = time.monotonic(), collections.Counter()
    for part in flags.parts or PARTS:
        outcomes += run_part(soak, part, flags)
    print(f"seed {flags.seed}: {listed(outcomes) or 'no cases'} in {time.monotonic() - began:.0f} s")
    return 0 if outcomes["passed"] and not outcomes["failed"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
