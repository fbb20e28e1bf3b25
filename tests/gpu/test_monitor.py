"""`ps`, `usage` and `run --report` agree with nvidia-smi, CUPTI and the jobs' own counts."""

import json
import re
import statistics
import sys
import time

import pytest

from .launcher import require_modules, require_tool, script
from .timing import Timeline, full_rate, run_together

pytestmark = pytest.mark.gpu


def snapshot(launcher, aliquot):
    return json.loads(launcher.bare.run([aliquot, "ps", "--json"]).stdout)


def uses(launcher, aliquot, workers):
    by_pid = {
        pid: share["gpus"][0] for share in snapshot(launcher, aliquot)["shares"] for pid in share["pids"]
    }
    return [by_pid[worker.pid] for worker in workers]


def shown_and_profiled(launcher, aliquot, workers):
    """For each worker, its percent of the GPU in `ps` and by CUPTI, while all of them run.

    CUPTI's time for a kernel includes any slices that the driver gave to other processes meanwhile, so the
    shares' times would add up to over 100%. The kernel time of a step is therefore taken from a run alone.
    """
    for worker in workers:
        worker.wait_until_ready()
    kernel_seconds = [worker.call("kernel_seconds_of_step") for worker in workers]
    for worker in workers:
        worker.send("run", 2.7)
    time.sleep(0.5)
    begin, readings = time.monotonic(), []
    for _ in range(2):
        time.sleep(1)
        readings.append([use["compute_used_percent"] for use in uses(launcher, aliquot, workers)])
    rates = [Timeline(worker.receive()).rate(begin, begin + 2) for worker in workers]
    profiled = [100 * rate * seconds for rate, seconds in zip(rates, kernel_seconds, strict=True)]
    return list(zip(map(statistics.mean, zip(*readings, strict=True)), profiled, strict=True))


def start(launcher, load, *flags):
    require_modules("torch")
    return launcher.share(more=flags).start(script("torch_profiled.py", load))


def test_three_pytorch_shares_show_what_nvidia_smi_and_cupti_measure(launcher, aliquot, figure):
    loads = {"passes": ["--compute", 15], "products": ["--compute", 30, "--memory", "8GiB"], "training": []}
    workers = [start(launcher, load, *flags) for load, flags in loads.items()]
    outsider = launcher.bare.start(script("torch_profiled.py", "passes")).wait_until_ready()
    percents = shown_and_profiled(launcher, aliquot, workers)

    query = [
        require_tool("nvidia-smi"),
        "--query-compute-apps=pid,used_memory",
        "--format=csv,noheader,nounits",
    ]
    held = dict(map(int, line.split(",")) for line in launcher.bare.run(query).stdout.splitlines())
    sizes = [use["memory_used_bytes"] >> 20 for use in uses(launcher, aliquot, workers)]
    for load, worker, size, (shown, profiled) in zip(loads, workers, sizes, percents, strict=True):
        figure(
            f"ps {load}", f"{size} MiB, nvidia-smi {held[worker.pid]}; {shown:.1f}%, CUPTI {profiled:.1f}%"
        )
    assert sizes == [pytest.approx(held[worker.pid], rel=0.02) for worker in workers]
    assert [shown for shown, _ in percents] == [pytest.approx(profiled, abs=3) for _, profiled in percents]
    outsiders = snapshot(launcher, aliquot)["gpus"][0]["outside_processes"]
    assert {each["pid"]: each["memory_used_bytes"] >> 20 for each in outsiders}[outsider.pid] == held[
        outsider.pid
    ]
    assert not {each["pid"] for each in outsiders} & {worker.pid for worker in workers}


def test_a_launch_bound_share_shows_roughly_what_cupti_measures(launcher, aliquot, figure):
    workers = {load: start(launcher, load) for load in ("decoding", "tiny_kernels")}
    for worker in workers.values():
        worker.wait_until_ready()
    for load, worker in workers.items():
        [(shown, profiled)] = shown_and_profiled(launcher, aliquot, [worker])
        figure(f"ps {load}", f"{shown:.1f}%, CUPTI {profiled:.1f}%")
        assert shown == pytest.approx(profiled, abs=8)


def test_usage_agrees_with_the_steps_of_three_jobs_in_a_share_and_one_beside(
    launcher, aliquot, programs, figure
):
    load, three, one = [programs["loads"], "steady"], launcher.share(), launcher.share()
    workers = [share.start(load) for share in (three, three, three, one)]
    full = full_rate(launcher.bare.start(load), workers)

    def used():
        rows = json.loads(launcher.bare.run([aliquot, "usage", "--json"]).stdout)["usage"]
        return [
            sum(row["gpu_seconds"] for row in rows if row["share"] in share.prefix) for share in (three, one)
        ]

    before = used()
    own = [(len(timeline.moments) - 1) / full for timeline in run_together(workers, 4)]
    counted = [after - earlier for earlier, after in zip(before, used(), strict=True)]
    expected = [sum(own[:3]), own[3]]
    figure(
        "usage of three and one",
        ", ".join(f"{a:.3f} s for {b:.3f}" for a, b in zip(counted, expected, strict=True)),
    )
    assert counted == pytest.approx(expected, rel=0.04)


def test_a_pytorch_job_fits_in_the_limits_that_its_report_names(launcher, aliquot, figure):
    require_modules("torch")
    job = [
        sys.executable,
        "-c",
        "import torch; x = torch.ones(8192, 8192, device='cuda'); (x @ x).sum().item()",
    ]
    first = launcher.bare.run([aliquot, "run", "--report", "--", *job], seconds=75)
    flags = re.search("would have fitted in: (.*)", first.stderr)[1]
    figure("report", f"peak {re.search('peak memory +(.*)', first.stderr)[1]}: {flags}")
    second = launcher.bare.run([aliquot, "run", "--report", *flags.split(), "--", *job], seconds=75)
    assert (second.returncode, "refused" in second.stderr) == (0, False), second
