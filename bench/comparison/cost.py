"""The sections on what a launcher costs."""

import collections
import statistics
from functools import partial

from .arithmetic import against_bare
from .errors import Failure
from .launcher import BARE, Launcher
from .plan import Plan
from .report import Cell, Report
from .rig import Rig, loose_limits

START = ("start", 1)
CALLS = {
    "launch": "launch",
    "allocate_256B": "256 B allocation",
    "allocate_2MiB": "2 MiB allocation",
    "query_memory": "memory query",
}
TIMED = [(call, threads) for threads in (1, 8) for call in CALLS]
THREAD_LIMITS = {"memory": 4096, "compute": 50}


def duration(nanoseconds: float, sign: str = "") -> str:
    for unit, size in (("ms", 1e6), ("us", 1e3)):
        if abs(nanoseconds) >= size:
            return f"{nanoseconds / size:{sign}.1f} {unit}"
    return f"{nanoseconds:{sign}.0f} ns"


def calls(rig: Rig, report: Report, plan: Plan) -> None:
    """start-up to the first launch, and each call, as a ratio to bare (and the time added)"""
    costs: dict[tuple[str, tuple[str, int]], list[float]] = collections.defaultdict(list)
    failures: dict[str, Failure] = {}
    working: dict[str, list[tuple[str, int]]] = collections.defaultdict(lambda: [START, *TIMED])

    def run_round(launcher: Launcher) -> None:
        """After a failure, later rounds stop short of the call that failed."""
        wanted, done = working[launcher.name], 0
        try:
            with rig.jobs(launcher, loose_limits(launcher)) as [job]:
                for timed in wanted:
                    if timed == START:
                        cost = 1e9 * job.age
                    else:
                        cost = job.ask(rig.seconds + rig.timeout, "time", rig.seconds / 80, *timed)[
                            "nanoseconds"
                        ]
                    costs[launcher.name, timed].append(cost)
                    done += 1
        except Failure as failure:
            failures[launcher.name] = failure
            del wanted[done:]

    def cell(timed: tuple[str, int], launcher: Launcher) -> Cell:
        if timed not in working[launcher.name]:
            raise failures[launcher.name]
        if timed not in working[BARE.name]:
            raise Failure("skipped", "there is no bare figure")
        rounds = costs[launcher.name, timed]
        ratio, added = against_bare(rounds, costs[BARE.name, timed])
        median = statistics.median(rounds)
        text = duration(median) if launcher is BARE else f"{ratio:.2f}x ({duration(added, '+')})"
        return {"text": text, "ratio": ratio, "nanoseconds": median, "nanoseconds_by_round": rounds}

    for _ in range(plan.rounds):
        for launcher in report.in_turn():
            if working[launcher.name]:
                run_round(launcher)
    for call, count in (START, *TIMED):
        label = CALLS.get(call, "start-up") + (f", {count} threads" if count > 1 else "")
        report.row(label, partial(cell, (call, count)), call=call, threads=count)


def threads(rig: Rig, report: Report, plan: Plan) -> None:
    """percent of a core used by a job's other threads, with short kernels under a ceiling of 50, and idle"""

    def cell(launcher: Launcher) -> Cell:
        seconds = rig.seconds / 4
        limits = {name: value for name, value in THREAD_LIMITS.items() if launcher.has(name)}
        with rig.jobs(launcher, limits) as [job]:
            [worked] = rig.work(seconds, (job, "short"))
            # A thread may stay awake for a moment after the last work.
            _, rested = (job.ask(rest + rig.timeout, "rest", rest) for rest in (seconds / 5, seconds))
        busy, idle = (max(0.0, 100 * answer["other_threads"]) for answer in (worked, rested))
        return {"text": f"{busy:.1f}; {idle:.1f}", "busy_percent": busy, "idle_percent": idle}

    report.row("busy; idle", cell)
