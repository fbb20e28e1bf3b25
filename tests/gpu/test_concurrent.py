"""Shares that run at the same time, through NVIDIA's MPS. No job is killed here while it has work."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from support.command import output
from support.waiting import eventually

from .launcher import require_modules, require_tool, script
from .memory import OUT_OF_MEMORY, SUCCESS
from .timing import full_rate, settled_rates

pytestmark = pytest.mark.gpu


@pytest.fixture
def concurrent(launcher):
    require_tool("nvidia-cuda-mps-control")
    yield lambda *flags: launcher.share(more=["--concurrent", *flags])
    launcher.stop_all()
    state = Path(launcher.env["ALIQUOT_STATE_DIR"])
    assert eventually(lambda: not list(state.glob("user-*/.mps-*"))), "MPS is still running"


def test_narrow_jobs_overlap_within_their_ceilings(aliquot, launcher, concurrent, programs, figure):
    load = [programs["loads"], "tiny_grid"]
    workers = [concurrent("--compute", 25).start(load) for _ in range(4)]
    full = full_rate(launcher.bare.start(load), workers)
    for worker in workers:
        worker.send("run", 1.5)
    time.sleep(1.3)
    listed = json.loads(output(aliquot, "ps", "--json", env=launcher.env))["shares"]
    for worker in workers:
        worker.receive()
    together, [alone] = sum(settled_rates(workers)) / full, settled_rates(workers[:1])
    figure(
        "concurrent, 4 x 25", f"{together:.2f} times one job's work; one alone gets {100 * alone / full:.1f}%"
    )
    assert together > 3.6
    assert 100 * alone / full == pytest.approx(25, abs=2.5)
    assert [share["gpus"][0]["compute_used_percent"] for share in listed] == pytest.approx([25] * 4, abs=3)


def test_a_guarantee_holds_beside_a_concurrent_share(launcher, concurrent, programs, figure):
    loads = {70: [programs["loads"], "huge_grid"], 30: [programs["loads"], "streams"]}
    workers = [concurrent("--guarantee", percent).start(load) for percent, load in loads.items()]
    fulls = [full_rate(launcher.bare.start(load).wait_until_ready(), workers) for load in loads.values()]
    percents = [100 * rate / full for rate, full in zip(settled_rates(workers, 1.5), fulls, strict=True)]
    figure("concurrent, 70 + 30", f"{percents[0]:.1f}% + {percents[1]:.1f}%")
    assert percents == pytest.approx([70, 30], abs=4)


def test_pytorch_has_the_same_results_and_its_quota(launcher, concurrent):
    require_modules("torch")
    tenant = script("drop_in.py", "real")
    worker, bare = concurrent("--memory", "4GiB").start(tenant), launcher.bare.start(tenant)
    assert worker.call("digest") == bare.call("digest")
    assert worker.call("fill", 8192)
    free, total = worker.call("view")
    assert total == 4096 and free < 128


def test_three_clients_that_each_ask_for_half_of_the_quota_stay_within_it(concurrent, allocations, card):
    share = concurrent("--memory", "8GiB")
    workers = [share.start(allocations).wait_until_ready() for _ in range(3)]
    statuses = [worker.call("take", "plain", 4096) for worker in workers]
    assert statuses == [SUCCESS, OUT_OF_MEMORY, OUT_OF_MEMORY]
    # Each job has a process group of its own, so the card's figure for a group would miss it.
    assert 4096 < card.held_by_all_mib() <= 8192


def test_a_job_that_is_terminated_while_busy_leaves_the_other_running(concurrent, programs):
    ending, other = (concurrent().start([programs["loads"], "steady"]) for _ in range(2))
    other.wait_until_ready()
    ending.send("run", 20)
    other.send("run", 1.5)
    time.sleep(0.5)
    os.kill(ending.pid, signal.SIGTERM)
    with pytest.raises(AssertionError, match=f"exited with status -{signal.SIGTERM:d}"):
        ending.receive()
    moments = other.receive()
    assert moments[-1] - moments[0] >= 1.5
    assert other.call("run", 0.1)
