"""`aliquot doctor` on the real driver."""

import os
import subprocess
import time

import pytest
from support.findings import Report
from support.unhooked import unhooked

pytestmark = pytest.mark.gpu


def first_tried(report):
    return next(each.subject.split()[1] for each in report.findings if each.subject.endswith(" quota"))


def test_limits_hold_and_nothing_is_left(aliquot, state_dir, figure):
    start = time.monotonic()
    report = Report(aliquot, "doctor")
    took = time.monotonic() - start
    print(report.output)
    assert report.subjects("failed") == []
    gpu = first_tried(report)
    figure("doctor", f"{report.percent(gpu):.1f}% at 30, in {took:.1f} s")
    assert report.says("ok", f"GPU {gpu} quota").endswith("and by cuGetProcAddress; CUDA and NVML show it")
    assert report.percent(gpu) == pytest.approx(30, abs=4)
    assert [path.name for path in (state_dir / f"user-{os.geteuid()}").iterdir()] == [".libraries"]


def test_the_trials_fit_inside_a_share(aliquot):
    share = [aliquot, "run", "--name", "job", "--memory", "1536MiB", "--compute", 60, "--"]
    report = Report(*share, aliquot, "doctor")
    assert "'job' is in force" in report.says("ok", "share")
    assert report.subjects("failed") == []
    assert report.percent(first_tried(report)) == pytest.approx(18, abs=4)


def test_a_paused_share_does_not_hang_it(aliquot):
    script = '"$0" pause job && exec "$0" doctor'
    report = Report(aliquot, "run", "--name", "job", "--", "sh", "-c", script, aliquot)
    assert report.subjects("failed") == []
    assert "paused" in report.says("warning", f"GPU {first_tried(report)} ceiling")


def test_a_share_that_has_lost_its_libraries_is_not_in_force(aliquot):
    before = {name: os.environ.get(name) for name in ("LD_PRELOAD", "LD_LIBRARY_PATH")}
    report = Report(aliquot, "run", "--", *unhooked(**before), aliquot, "doctor")
    assert "the driver's own" in report.says("failed", "share")


def test_beside_a_busy_outsider_it_cannot_tell(aliquot):
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([aliquot, "demo-job"], text=True, **pipes) as outsider:
        try:
            print("work 1\nwork 60", file=outsider.stdin, flush=True)
            assert outsider.stdout.readline()
            report = Report(aliquot, "doctor")
        finally:
            outsider.kill()
    gpu = first_tried(report)
    assert report.subjects("failed") == []
    assert "busy" in report.says("warning", f"GPU {gpu} ceiling")
    assert "PID" in report.says("warning", f"GPU {gpu} outsiders")
