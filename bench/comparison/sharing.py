"""The sections on how a launcher holds and divides the GPU's time."""

import functools
import statistics
from functools import partial

from .arithmetic import Steps, percentile, settled_speed, speeds_in_parts
from .errors import Failure
from .launcher import BARE, Launcher, Limits
from .plan import Plan
from .report import Cell, Report
from .rig import Rig

# A share is unsteady if the last two quarters of its run differ by more points than this.
STEADY_POINTS = 5
SPLIT = {"short": 75, "long": 25}


def share_of(steps: Steps, seconds: float, full_speed: float) -> Cell:
    percent = 100 * settled_speed(steps, seconds) / full_speed
    quarters = [100 * speed / full_speed for speed in speeds_in_parts(steps, seconds, 4)]
    steady = abs(quarters[3] - quarters[2]) <= STEADY_POINTS
    text = f"{'' if steady else '~'}{percent:.1f}"
    return {"text": text, "percent": percent, "percent_by_quarter": quarters, "steady": steady}


def ceilings(rig: Rig, report: Report, plan: Plan) -> None:
    """percent of bare speed under a ceiling, in the second half of a run (~ where it was not steady)"""

    def cell(load: str, ceiling: int, launcher: Launcher) -> Cell:
        rig.admit(launcher, "compute")
        full_speed = rig.full_speed(load)
        with rig.jobs(launcher, {"compute": ceiling}) as [job]:
            [worked] = rig.work(rig.seconds, (job, load))
        return share_of(worked["steps"], rig.seconds, full_speed)

    rows = [
        (ceiling, report.row(f"{load}, {ceiling}", partial(cell, load, ceiling), load=load, asked=ceiling))
        for load in plan.loads
        for ceiling in plan.ceilings
    ]

    def mean_error(launcher: Launcher) -> Cell:
        launcher.require("compute")
        cells = [(ceiling, cells[launcher.name]) for ceiling, cells in rows]
        if any(cell["status"] != "ok" for _, cell in cells):
            raise Failure("skipped", "the mean needs every figure")
        error = statistics.mean(abs(cell["percent"] - ceiling) for ceiling, cell in cells)
        return {"text": f"{error:.1f}", "points": error}

    report.row("mean error, in points", mean_error)


def split(rig: Rig, report: Report, plan: Plan) -> None:
    """percent of their bare speeds that two busy jobs get, by guarantees or else by ceilings"""

    def cell(launcher: Launcher) -> Cell:
        limit = "guarantee" if launcher.has("guarantee") else "compute"
        limits: list[Limits] = [{} if launcher is BARE else {limit: asked} for asked in SPLIT.values()]
        rig.admit(launcher, *limits[0])
        full_speeds = [rig.full_speed(load) for load in SPLIT]
        with rig.jobs(launcher, *limits) as jobs:
            worked = rig.work(rig.seconds, *zip(jobs, SPLIT, strict=True))
        shares = [
            share_of(one["steps"], rig.seconds, full) for one, full in zip(worked, full_speeds, strict=True)
        ]
        return {
            "text": " + ".join(share["text"] for share in shares) + " (ceilings)" * ("compute" in limits[0]),
            "percent": [share["percent"] for share in shares],
            "steady": all(share["steady"] for share in shares),
            "by": next(iter(limits[0]), None),
        }

    label = " + ".join(f"{load}, {asked}" for load, asked in SPLIT.items())
    report.row(label, cell, loads=list(SPLIT), asked=list(SPLIT.values()))


def latencies(steps: Steps) -> list[float]:
    return [end - begin for begin, end, _ in steps]


def priority(rig: Rig, report: Report, plan: Plan) -> None:
    """latency of requests beside a saturating job, as a ratio to theirs alone; percent that the job keeps"""
    # At the default length this gives about 200 requests, so that the 99th percentile is not the slowest.
    seconds = 1.5 * rig.seconds

    @functools.cache
    def alone() -> list[float]:
        with rig.reference() as job:
            return latencies(rig.work(seconds, (job, "requests"))[0]["steps"])

    def cell(launcher: Launcher) -> Cell:
        limits: list[Limits] = [{} if launcher is BARE else {level: None} for level in ("low", "high")]
        rig.admit(launcher, *limits[0], *limits[1])
        undisturbed, full_speed = alone(), rig.full_speed("medium")
        with rig.jobs(launcher, *limits) as [back, front]:
            busy, requests = rig.work(seconds, (back, "medium"), (front, "requests"))
        beside = latencies(requests["steps"])
        p50, p99 = (percentile(beside, rank) / percentile(undisturbed, rank) for rank in (50, 99))
        kept = 100 * settled_speed(busy["steps"], seconds) / full_speed
        return {
            "text": f"{p50:.2f}x; {p99:.2f}x; {kept:.0f}",
            "p50_ratio": p50,
            "p99_ratio": p99,
            "p50_milliseconds": 1000 * percentile(beside, 50),
            "p99_milliseconds": 1000 * percentile(beside, 99),
            "requests": len(beside),
            "kept_percent": kept,
        }

    report.row("p50; p99; kept", cell)
