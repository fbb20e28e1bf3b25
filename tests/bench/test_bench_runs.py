"""The benchmark as a user runs it, on the simulated GPUs, and too briefly for timings to mean anything."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.xdist_group("bench")

PROGRAM = Path(__file__).resolve().parents[2] / "bench" / "compare.py"
SHORT = ["--seconds", "0.02", "--rounds", "1", "--timeout", "100"]
CHOICES = ["--ceilings", "50,75", "--loads", "graph", "--routes", "plain,race"]
BROKEN = {
    "leaves": "command = sh -c 'setsid sleep 1000 >&- & echo $! >{here}/left; echo sorry >&2; exit 3'",
    "absent": "command = {here}/nothing",
    "unloaded": "LD_PRELOAD = {here}/nothing.so",
    "silent": "[check]\nexpect = limiter on",
}


def bench(*arguments):
    # Without site-packages, since it must need none.
    command = [sys.executable, "-B", "-S", PROGRAM, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def launcher_flags(folder, descriptions):
    for name, text in descriptions.items():
        (folder / f"{name}.ini").write_text(f"[launcher]\n{text}\n")
    return [f"--launcher={folder}/{name}.ini" for name in descriptions]


def cells(results, launcher):
    sections = results["sections"].items()
    return {(name, row["label"]): row["cells"][launcher] for name, part in sections for row in part["rows"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bench")


@pytest.fixture(scope="module")
def table(folder, build_dir):
    limits = "\n[memory]\nM = {memory}\n[compute]\nC = {compute}"
    flags = launcher_flags(folder, {name: text + limits for name, text in BROKEN.items()})
    run = bench(
        "gpu", "--simulate", "--build", build_dir, "-o", folder / "all.json", *SHORT, *CHOICES, *flags
    )
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout


@pytest.fixture(scope="module")
def results(table, folder):
    return json.loads((folder / "all.json").read_text())


def test_a_run_has_every_figure_of_aliquot_and_says_where_it_ran(results):
    assert list(results["sections"]) == ["calls", "ceilings", "split", "priority", "threads", "memory"]
    assert {cell["status"] for cell in cells(results, "aliquot").values()} == {"ok"}
    assert (results["finished"], results["machine"]["simulated"]) == (True, True)
    assert results["machine"]["driver"].startswith("580.")


@pytest.mark.parametrize("route", ["plain", "race"])
def test_memory_is_judged_from_outside(results, route):
    bare, held = (cells(results, name)["memory", route] for name in ("bare", "aliquot"))
    assert (bare["held_mib"], bare["over"], bare["refused"]) == (518 + 4096, True, False)
    assert (518 <= held["held_mib"] <= 2048, held["over"], held["refused"]) == (True, False, True)


@pytest.mark.parametrize(
    ("launcher", "status", "detail"),
    [
        ("leaves", "crashed", "exit status 3 in 'start' | sorry"),
        ("absent", "failed", "nothing: No such file"),
        ("unloaded", "off", "cannot be preloaded"),
        ("silent", "off", "its output lacks 'limiter on'"),
    ],
)
def test_a_broken_launcher_has_the_cause_in_its_cells_and_no_figure(results, table, launcher, status, detail):
    own = cells(results, launcher)
    assert all(set(cell) == {"status", "detail"} for cell in own.values())
    assert own.pop(("priority", "p50; p99; kept"))["status"] == "unsupported"
    assert own.pop(("ceilings", "mean error, in points"))["status"] == "skipped"
    assert {(cell["status"], detail in cell["detail"]) for cell in own.values()} == {(status, True)}
    assert f"{status} [" in table and detail in table


def test_a_process_that_a_launcher_left_in_another_session_is_ended(results, folder):
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder / "left").read_text()), 0)


def test_a_launcher_that_dies_in_one_call_keeps_its_figures_before_that(tmp_path, build_dir):
    flags = launcher_flags(tmp_path, {"dies": "ALIQUOT_SIM_KILL = cuMemGetInfo_v2"})
    assert bench("calls", "--build", build_dir, "-o", tmp_path / "out", *SHORT, *flags).returncode == 0
    own = cells(json.loads((tmp_path / "out").read_text()), "dies")
    assert [cell["status"] for cell in own.values()] == ["ok"] * 4 + ["crashed"] * 5


def test_past_the_time_limit_no_job_starts_and_the_cells_say_so(tmp_path, build_dir):
    # The calibration alone takes longer.
    flags = ["--seconds", "0.2", "--time-limit", "0.01", "--timeout", "100"]
    assert bench("calls", "--build", build_dir, "-o", tmp_path / "out", *flags).returncode == 0
    own = cells(json.loads((tmp_path / "out").read_text()), "aliquot")
    assert {cell["detail"] for cell in own.values()} == {"the time limit has passed"}


def test_the_chart_has_a_point_for_each_figure_and_names_what_is_missing(results, tmp_path):
    edited = copy.deepcopy(results)
    for row in edited["sections"]["ceilings"]["rows"][:2]:
        row["cells"]["aliquot"]["percent"] = row["asked"]
    (tmp_path / "in").write_text(json.dumps(edited))
    assert bench("chart", tmp_path / "in", tmp_path / "out").returncode == 0
    svg = ElementTree.parse(tmp_path / "out").getroot()

    def points(attribute):
        [line] = svg.findall(f"{{*}}polyline[@{attribute}]")
        return [complex(*map(float, point.split(","))) for point in line.get("points").split()]

    origin, corner = points("stroke-dasharray")
    expected = [origin + part * (corner - origin) for part in (0.5, 0.75)]
    assert points("stroke-width") == pytest.approx(expected, abs=0.1)
    assert {"aliquot", "leaves (of 2 runs, 2 crashed)"} <= set(svg.itertext())
    assert "Simulated GPU" in "".join(svg.itertext())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gpu", "--sections", "calls,speed"], "'speed' is none of calls, ceilings"),
        (["gpu", "--ceilings", "25,0"], "'0' is not a whole number from 1 to 100"),
        (["calls", "--launcher", "/nowhere.ini"], "/nowhere.ini: No such file"),
        (["calls", "--launcher", PROGRAM.parent / "comparison/aliquot.ini"], "two launchers are named"),
        (["calls", "--build", "/nowhere"], "there is no program /nowhere/bin/aliquot"),
        (["chart", PROGRAM, os.devnull], "does not hold results"),
    ],
)
def test_bad_input_is_refused_with_the_cause(arguments, cause):
    run = bench(*arguments)
    assert (run.returncode, cause in run.stderr) == (125, True), run.stderr
