"""The ceiling, judged by the simulator's own record of who had the GPU."""

import time

import pytest
from compute.loads import near, saturate, saturate_from_threads, settled
from support import Cuda, barrier, release
from support.simulator import knobs

pytestmark = pytest.mark.measures_time

ROUTES = [
    *("plain", "legacy stream", "per-thread stream", "library kernel", "extended", "extended per-thread"),
    *("cooperative", "cuLaunch", "cuLaunchGridAsync", "graph", "graph per-thread", "graph churn"),
    *("short-lived streams", "copy", "generic copy", "memset"),
]
# Cases that need only one GPU run two at a time.
BOTH_GPUS = [([], 0), ([], 1)]


@pytest.mark.parametrize("routes", list(zip(ROUTES[:8], ROUTES[8:], strict=True)), ids=", ".join)
def test_every_way_to_submit_work_gets_the_same_ceiling(jobs, sim, share, routes):
    prefix = share("--compute", 30)
    started = [jobs.start(saturate, route, 1000, 20, gpu, prefix=prefix) for gpu, route in enumerate(routes)]
    assert settled(sim, started, *BOTH_GPUS, seconds=0.8) == [near(30)] * 2


@pytest.mark.parametrize("cases", [[(10, 1000), (40, 50)], [(40, 5000), (75, 1000)]], ids=str)
def test_the_ceiling_does_not_depend_on_the_length_of_kernels(jobs, sim, share, cases):
    started = [
        jobs.start(saturate, "plain", microseconds, 200, gpu, prefix=share("--compute", ceiling))
        for gpu, (ceiling, microseconds) in enumerate(cases)
    ]
    assert settled(sim, started, *BOTH_GPUS) == [near(ceiling) for ceiling, _ in cases]


@pytest.mark.parametrize("sizes", [[7, 20], [132]], ids=str)
def test_a_gpu_of_any_size_is_at_its_ceiling_in_the_first_second(jobs, sim, share, sizes):
    started = [
        jobs.start(saturate, "plain", 1000, 20, gpu, prefix=share("--compute", 30), env=knobs(sms=sms))
        for gpu, sms in enumerate(sizes)
    ]
    release(started)
    assert sim.busy_percent(*BOTH_GPUS[: len(sizes)]) == [near(30, 4)] * len(sizes)


def test_work_is_spread_evenly_over_time(jobs, sim, share):
    job = jobs.start(saturate, prefix=share("--compute", 30))
    settled(sim, [job], seconds=0)
    windows = [sim.busy_percent(job.pid, seconds=0.1)[0] for _ in range(15)]
    assert all(10 < window < 50 for window in windows), windows


def test_without_a_ceiling_a_job_has_the_whole_gpu(jobs, sim, share):
    job = jobs.start(saturate, "plain", 1000, 200, prefix=share("--memory", "8GiB"))
    assert settled(sim, [job])[0] > 95


def test_two_shares_each_get_their_own_ceiling(jobs, sim, share):
    started = [jobs.start(saturate, prefix=share("--compute", ceiling)) for ceiling in (20, 40)]
    assert settled(sim, started, seconds=2) == [near(20), near(40, 4)]


def test_jobs_that_wait_after_every_kernel_work_in_the_ratio_of_their_ceilings(jobs, sim, share):
    started = [jobs.start(saturate, "plain", 10000, 1, prefix=share("--compute", each)) for each in (20, 80)]
    small, large = settled(sim, started, seconds=2)
    assert small == near(20)
    assert large / small == pytest.approx(4, abs=0.8)


def test_a_neighbour_with_tiny_kernels_does_not_lift_the_ceiling(jobs, sim, share):
    capped = jobs.start(saturate, prefix=share("--compute", 30))
    neighbour = jobs.start(saturate, "plain", 20, 1, prefix=share())
    assert settled(sim, [capped, neighbour], capped.pid, seconds=2)[0] < 34


def test_more_processes_earn_a_share_nothing(jobs, sim, share):
    started = [jobs.start(saturate, prefix=share("--name", "team", "--compute", 30)) for _ in range(3)]
    each = settled(sim, started, seconds=2)
    assert sum(each) == near(30, 4)
    assert min(each) > 2


def test_more_threads_and_streams_earn_a_share_nothing(jobs, sim, share):
    job = jobs.start(saturate_from_threads, 6, prefix=share("--compute", 30))
    assert settled(sim, [job]) == [near(30)]


def test_each_gpu_has_its_own_ceiling(jobs, sim, share):
    prefix = share("--name", "team", "--compute", "0=30", "--compute", "1=60")
    started = [jobs.start(saturate, "plain", 1000, 20, gpu, prefix=prefix) for gpu in (0, 1)]
    assert settled(sim, started, *BOTH_GPUS, seconds=2) == [near(30), near(60)]


def test_a_nested_share_cannot_raise_the_ceiling(jobs, sim, share):
    nested = share("--compute", 20) + share("--compute", 60) + share("--compute", "none")
    looser = jobs.start(saturate, prefix=nested)
    tighter = jobs.start(
        saturate, "plain", 1000, 20, 1, prefix=share("--compute", 60) + share("--compute", 20)
    )
    assert settled(sim, [looser, tighter], *BOTH_GPUS) == [near(20), near(20)]


def test_the_ceiling_holds_on_a_driver_that_cannot_record_events(jobs, sim, share):
    job = jobs.start(saturate, prefix=share("--compute", 30), env=knobs(fail="cuEventRecord:999"))
    release([job])
    time.sleep(1.5)
    assert 0 < sim.busy() < 0.3 * 1.5
    assert job.stderr.count("would not record an event") == 1


def bursts_that_end_in_a_long_kernel():
    cuda = Cuda.start()
    busy, stream = cuda.function(), cuda.stream()
    barrier()
    while True:
        for _ in range(1500):
            cuda.launch(busy, 1, stream=stream)
        cuda.launch(busy, 20000, stream=stream)
        time.sleep(0.02)


def test_a_long_kernel_at_the_end_of_a_burst_is_charged(jobs, sim, share):
    job = jobs.start(bursts_that_end_in_a_long_kernel, prefix=share("--compute", 15))
    assert settled(sim, [job], seconds=2)[0] < 18


def test_launches_that_block_are_charged(jobs, sim, share):
    env = {"CUDA_LAUNCH_BLOCKING": 1, **knobs(delay="cuLaunchKernel:2")}  # The delay stands for the kernel.
    release([jobs.start(saturate, "plain", 1, prefix=share("--compute", 25), env=env)])
    time.sleep(1)
    assert 80 < sim.calls("cuLaunchKernel") < 170
