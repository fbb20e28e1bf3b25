"""Shares divide a busy GPU by guarantee and priority, and change while they run."""

import subprocess
import time

import pytest

from .timing import Timeline, full_rate, percent_of_bare, run_together, settled_rates

pytestmark = pytest.mark.gpu


def test_guarantees_divide_the_gpu_without_loss(launcher, programs, figure):
    load = [programs["loads"], "steady"]
    workers = [launcher.share(more=["--guarantee", percent]).start(load) for percent in (70, 30)]
    percents = percent_of_bare(launcher.bare.start(load), workers, 1.5)
    figure("guarantees", f"{percents[0]:.1f}% + {percents[1]:.1f}% at 70 + 30")
    assert percents == pytest.approx([70, 30], abs=2.5)
    assert sum(percents) > 97


def test_eight_busy_shares_get_their_guarantees(launcher, programs, figure):
    load, guarantees = [programs["loads"], "steady"], [30, 20, 15, 10, 10, 5, 5, 5]
    workers = [launcher.share(more=["--guarantee", percent]).start(load) for percent in guarantees]
    percents = percent_of_bare(launcher.bare.start(load), workers, 5)
    pairs = zip(percents, guarantees, strict=True)
    figure("eight shares", ", ".join(f"{got:.1f} at {due}" for got, due in pairs))
    assert percents == pytest.approx(guarantees, abs=2)


def test_a_pause_stops_a_kernel_that_is_running(aliquot, launcher, programs, figure):
    share = launcher.share()
    worker = share.start([programs["loads"], "one_second"])
    [alone] = run_together([worker], 0.1)
    name = share.prefix[share.prefix.index("--name") + 1]
    worker.send("run", 0.1)
    for command, wait in (("pause", 0.2), ("resume", 1.0)):
        time.sleep(wait)
        subprocess.run([aliquot, command, name], env=launcher.env, check=True)
    delay = Timeline(worker.receive()).longest_step() - alone.longest_step()
    figure("pause of 1 s", f"delays a kernel by {delay:.2f} s")
    assert delay == pytest.approx(1, abs=0.15)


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
