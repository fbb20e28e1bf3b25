"""Shares divide a busy GPU by guarantee and priority, and change while they run."""

import subprocess

import pytest

from .timing import full_rate, percent_of_bare, settled_rates

pytestmark = pytest.mark.gpu


def test_guarantees_divide_the_gpu_without_loss(launcher, programs, figure):
    load = [programs["loads"], "steady"]
    workers = [launcher.share(more=["--guarantee", percent]).start(load) for percent in (70, 30)]
    percents = percent_of_bare(launcher.bare.start(load), workers, 1.5)
    figure("guarantees", f"{percents[0]:.1f}% + {percents[1]:.1f}% at 70 + 30")
    assert percents == pytest.approx([70, 30], abs=2.5)
    assert sum(percents) > 97


def test_a_guarantee_holds_beside_a_higher_priority(launcher, programs, figure):
    load = [programs["loads"], "steady"]
    flags = [["--priority", "high"], ["--priority", "low", "--guarantee", 20]]
    percents = percent_of_bare(
        launcher.bare.start(load), [launcher.share(more=each).start(load) for each in flags], 2
    )
    figure("priority", f"high {percents[0]:.1f}%, low with a guarantee of 20 {percents[1]:.1f}%")
    assert percents == pytest.approx([80, 20], abs=4)


def test_a_running_share_takes_a_new_ceiling(aliquot, launcher, programs, figure):
    load, share = [programs["loads"], "steady"], launcher.share(compute=20)
    worker = share.start(load)
    full = full_rate(launcher.bare.start(load), [worker])
    percents = [100 * settled_rates([worker])[0] / full]
    name = share.prefix[share.prefix.index("--name") + 1]
    subprocess.run([aliquot, "set", name, "--compute", "70"], env=launcher.env, check=True)
    percents.append(100 * settled_rates([worker])[0] / full)
    figure("live change", f"{percents[0]:.1f}% at 20, then {percents[1]:.1f}% at 70")
    assert percents == pytest.approx([20, 70], abs=2.5)
