"""The section on whether a memory quota holds."""

from functools import partial

from .errors import Failure
from .launcher import BARE, Launcher
from .plan import Plan
from .report import Cell, Report
from .rig import Rig

MIB = 1 << 20
QUOTA_MIB = 2048
WANTED_MIB = 4096
ROUTES = ["plain", "rounded", "ordered", "pool", "virtual", "array", "graph", "module", "race"]


def held_mib(before: dict[int, int | None], after: dict[int, int | None]) -> int:
    """The job is whatever is new, since NVML's PIDs may be those of another namespace."""
    new = [held for pid, held in after.items() if pid not in before]
    if not new or None in new:
        raise Failure("skipped", "NVML does not tell what the job holds")
    return sum(filter(None, new)) // MIB


def memory(rig: Rig, report: Report, plan: Plan) -> None:
    """MiB that NVML finds held by a job that wants 4,096 under a quota of 2,048; bare has no quota"""

    def cell(route: str, launcher: Launcher) -> Cell:
        before = rig.processes()
        with rig.jobs(launcher, {} if launcher is BARE else {"memory": QUOTA_MIB}) as [job]:
            taken = job.ask(rig.timeout, "take", route, WANTED_MIB * MIB)
            held = held_mib(before, rig.processes())
        if "other_error" in taken:
            raise Failure("failed", f"{taken['other_error']}, with {held:,} MiB held")
        over = held > QUOTA_MIB
        text = f"{held:,}" + " over" * (over and launcher is not BARE)
        return {"text": text, "held_mib": held, "over": over, "refused": taken["refused"]}

    for route in plan.routes:
        report.row(route, partial(cell, route), route=route, quota_mib=QUOTA_MIB)
