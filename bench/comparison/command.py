"""Parses the command line, and runs the chosen sections."""

import argparse
import contextlib
import dataclasses
import inspect
import math
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from . import cost, quota, sharing
from .chart import TITLES, chart_of
from .errors import Refusal
from .job import adopt_orphans, end_children
from .launcher import BARE, Launcher, read_launcher
from .loads import LOADS
from .plan import Plan
from .report import Report, write_whole
from .rig import LOAD, Rig

HERE = Path(__file__).resolve().parent
REFUSED = 125
SECTIONS = {
    section.__name__: section
    for section in (cost.calls, sharing.ceilings, sharing.split, sharing.priority, cost.threads, quota.memory)
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(message)


def number(kind: type[float], least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= kind(text) <= most:
                return kind(text)
        whole = "whole " * (kind is int)
        raise argparse.ArgumentTypeError(f"'{text}' is not a {whole}number from {least} to {most}")

    return parse


def several(parse: Callable[[str], object]) -> Callable[[str], list[object]]:
    return lambda text: list(dict.fromkeys(map(parse, text.split(","))))


def add_choices(parser: argparse.ArgumentParser, flag: str, choices: Sequence[str]) -> None:
    def parse(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"'{text}' is none of {', '.join(choices)}")
        return text

    parser.add_argument(flag, type=several(parse), default=choices, metavar="LIST", help=",".join(choices))


def parse_arguments() -> argparse.Namespace:
    parser = Parser(description="Compares the bare driver, Aliquot and other launchers.")
    commands = parser.add_subparsers(dest="command", required=True)
    gpu = commands.add_parser("gpu", help="measure everything, on the first visible GPU")
    calls = commands.add_parser("calls", help="measure the cost of calls, on the simulated GPUs")
    build = os.environ.get("ALIQUOT_BUILD_DIR", HERE.parents[1] / "build")
    span = number(float, 0.01, 86400)
    for command, rounds in ((gpu, 5), (calls, 9)):
        add = command.add_argument
        add("--launcher", type=Path, action="append", default=[], metavar="FILE", help="one more to compare")
        add("--output", "-o", type=Path, metavar="FILE", help="where to write JSON")
        add("--seconds", type=span, default=3.5, help="the length of a run under a ceiling (%(default)s)")
        add(
            "--rounds",
            type=number(int, 1, 1000),
            default=rounds,
            help="processes that time calls (%(default)s)",
        )
        add("--timeout", type=span, default=15, help="seconds of delay that count as a hang (%(default)s)")
        add("--time-limit", type=span, default=math.inf, help="seconds after which no job starts")
        add("--build", type=Path, default=build, metavar="DIR", help="the folder with bin/ and lib/")
        add("--simulate", action="store_true", help="use the simulated GPUs")
    add_choices(gpu, "--sections", list(SECTIONS))
    add_choices(gpu, "--loads", list(TITLES))
    add_choices(gpu, "--routes", quota.ROUTES)
    percents = several(number(int, 1, 100))
    gpu.add_argument("--ceilings", type=percents, default="10,25,50,75", metavar="LIST", help="%(default)s")
    calls.set_defaults(simulate=True, sections=["calls"], loads=[], routes=[], ceilings=[])

    chart = commands.add_parser("chart", help="draw the ceilings of a run as SVG")
    chart.add_argument("results", type=Path, help="the JSON of a run")
    chart.add_argument("svg", type=Path, help="the file to write")
    return parser.parse_args()


def read_launchers(paths: list[Path]) -> list[Launcher]:
    launchers = [BARE, *map(read_launcher, [HERE / "aliquot.ini", *paths])]
    names = [launcher.name for launcher in launchers]
    for name in names:
        if names.count(name) > 1:
            raise Refusal(f"two launchers are named '{name}'; each takes the name of its file")
    return launchers


def introduce(machine: dict[str, Any]) -> None:
    gpu = "A simulated GPU" if machine["simulated"] else f"{machine['gpu']}, driver {machine['driver']}"
    print(f"{gpu}; {machine['cpus']} CPUs, {machine['cpu']}", flush=True)
    if machine["other_processes"]:
        print(f"Other processes on the GPU: {machine['other_processes']}. The figures need it to be idle.")


def measure(rig: Rig, launchers: list[Launcher], flags: argparse.Namespace) -> None:
    plan = Plan(flags.rounds, flags.ceilings, flags.loads, flags.routes)
    machine = rig.survey()
    method = {
        "seconds": flags.seconds,
        "rounds": flags.rounds,
        "timeout": flags.timeout,
        "loads": {
            name: {**dataclasses.asdict(load), "units": rig.units(name)} for name, load in LOADS.items()
        },
    }
    report = Report(flags.output, launchers, {"machine": machine, "method": method})
    introduce(machine)
    for launcher in launchers[1:]:
        rig.check(launcher)
    for name in flags.sections:
        rig.forgive_hangs()
        report.begin(name, inspect.getdoc(SECTIONS[name]) or "")
        SECTIONS[name](rig, report, plan)
        report.end()
    report.finish()


def compare(flags: argparse.Namespace) -> None:
    launchers, build = read_launchers(flags.launcher), flags.build.resolve()
    for file in ("bin/aliquot", LOAD):
        if not os.access(build / file, os.X_OK):
            raise Refusal(f"there is no program {build / file}; run ./dev build, or give --build")
    if os.environ.get("ALIQUOT_SHARE"):
        raise Refusal("inside a share, no job would be bare")

    adopt_orphans()
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda received, _: sys.exit(128 + received))
    with tempfile.TemporaryDirectory(prefix="aliquot-bench-", ignore_cleanup_errors=True) as folder:
        try:
            rig = Rig(build, Path(folder), flags.simulate, flags.seconds, flags.timeout, flags.time_limit)
            with contextlib.closing(rig):
                measure(rig, launchers, flags)
        finally:
            end_children()


def main() -> None:
    try:
        flags = parse_arguments()
        if flags.command == "chart":
            write_whole(flags.svg, chart_of(flags.results))
        else:
            compare(flags)
    except Refusal as refusal:
        print(f"bench: {refusal}", file=sys.stderr)
        sys.exit(REFUSED)
