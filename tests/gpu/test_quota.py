"""No way of taking memory gets past the quota, by the driver's own account."""

import sys
from pathlib import Path

import pytest

from .frameworks import fill_quota
from .launcher import require_modules, script
from .memory import OUT_OF_MEMORY, SUCCESS, expect_full, expect_use, used_mib

pytestmark = pytest.mark.gpu


def test_stream_ordered_allocations_are_refused_before_real_use_passes_the_quota(
    launcher, allocations, card, figure
):
    worker = launcher.share(1024).start(allocations)
    status, _ = worker.call("fill", 64, 2048, "async")
    held = card.held_mib(worker)
    figure("stream-ordered", f"holds {held} of 1024 MiB")
    assert status == OUT_OF_MEMORY
    expect_full(worker, held, 1024, slack_mib=96)


def test_pools_share_the_quota_and_stay_charged_until_trimmed(launcher, allocations, card, figure):
    worker = launcher.share(2048).start(allocations)
    empty = used_mib(worker)
    status, _ = worker.call("fill", 64, 4096, "first_pool", "second_pool")
    full = card.held_mib(worker)
    figure("two pools", f"hold {full} of 2048 MiB")
    assert status == OUT_OF_MEMORY
    expect_full(worker, full, 2048, slack_mib=96)

    assert worker.call("free_all", "async") == [SUCCESS]
    assert card.held_mib(worker) == pytest.approx(full, abs=8), "the pools should keep what was freed"
    expect_use(worker, full, "with the memory cached in the pools")
    assert worker.call("take", "first_pool", 256) == SUCCESS, "cached memory needs no more quota"
    assert worker.call("free_all", "async") == [SUCCESS]

    worker.call("trim")
    expect_use(worker, empty, "after the trim")
    assert worker.call("take", "plain", 1024) == SUCCESS


def test_managed_memory_counts_although_the_driver_does_not_report_it(
    launcher, allocations, context_mib, figure
):
    worker = launcher.share(context_mib + 208).start(allocations)
    status, taken = worker.call("fill", 32, 320, "managed")
    figure("managed", f"takes {taken} of the 208 MiB left")
    assert status == OUT_OF_MEMORY
    assert 160 <= taken <= 208
    assert worker.call("take", "plain", 64) == OUT_OF_MEMORY
    assert worker.call("free_all", "plain") == [SUCCESS]
    assert worker.call("take", "plain", 160) == SUCCESS


def test_memory_that_the_driver_takes_for_a_program_counts(launcher, allocations, card, figure):
    require_modules("cuda.pathfinder", "nvidia")
    worker = launcher.share(3072).start(allocations).wait_until_ready()
    held = card.held_mib(worker)
    least = {
        ("load_module", 128): 128,
        ("open_cublas",): 0,
        ("set_stack", 4096): 32,
        ("take_array", 128): 128,
    }
    for command, least_mib in least.items():
        assert worker.call(*command) == SUCCESS, command
        before, held = held, card.held_mib(worker)
        figure("driver's own", f"{command[0]} +{held - before}")
        assert held - before >= least_mib, command
        expect_use(worker, held, f"after {command}")

    assert worker.call("set_stack", 32768) == OUT_OF_MEMORY
    status, _ = worker.call("fill", 32, 4096, "plain")
    assert status == OUT_OF_MEMORY
    assert worker.call("load_module", 128) == OUT_OF_MEMORY
    assert worker.call("take_array", 128) == OUT_OF_MEMORY
    expect_full(worker, card.held_mib(worker), 3072, slack_mib=64)


def test_a_context_that_does_not_fit_is_refused_until_another_ends(
    launcher, allocations, card, context_mib, figure
):
    quota = context_mib * 5 // 2
    share = launcher.share(quota)
    workers = [share.start([*allocations, "no_context"]) for _ in range(4)]
    statuses = [worker.call("open_context") for worker in workers]
    held = card.held_mib(*workers)
    figure("contexts", f"statuses {statuses}, hold {held} of {quota} MiB")
    assert statuses == [SUCCESS, SUCCESS, OUT_OF_MEMORY, OUT_OF_MEMORY]
    assert held <= quota
    assert workers[0].stop() == 0
    assert workers[2].call("open_context") == SUCCESS


def test_threads_that_each_take_most_of_the_free_memory_get_it_or_the_usual_error(
    launcher, allocations, card
):
    worker = launcher.share(8192).start(allocations)
    # The fourth thread finds about one page left, which rounding may or may not let it have.
    *first, last = worker.call("take_most_on_threads", "in_turn")
    assert first == [SUCCESS] * 3, "the free figure promised more than there was"
    assert last in (SUCCESS, OUT_OF_MEMORY)
    expect_full(worker, card.held_mib(worker), 8192, slack_mib=16)

    assert worker.call("free_all", "plain") == [SUCCESS]
    assert sorted(worker.call("take_most_on_threads", "at_once")) == [SUCCESS] + [OUT_OF_MEMORY] * 3
    assert card.held_mib(worker) <= 8192


@pytest.mark.parametrize("runtime", ["static_runtime", "shared_runtime"])
def test_the_cuda_runtime_is_held_however_it_is_linked(launcher, programs, card, figure, runtime):
    bare, worker = (place.start([programs[runtime]]) for place in (launcher.bare, launcher.share(2048, 50)))
    filled = fill_quota(worker, card, 2048)
    figure(runtime, f"holds {filled.held_mib} of 2048 MiB")
    assert filled.refusal == "cudaErrorMemoryAllocation"
    expect_full(worker, filled.held_mib, 2048, slack_mib=96)
    assert worker.call("digest") == bare.call("digest")


def find_runtime(major):
    """The shared runtime of that release, in NVIDIA's wheels or a toolkit."""
    places = [(folder, "nvidia/*/lib") for folder in sys.path] + [("/usr/local", "cuda*/lib64")]
    found = (path for root, folders in places for path in Path(root).glob(f"{folders}/libcudart.so.{major}*"))
    return next(found, None) or pytest.skip(f"the runtime of CUDA {major} is not installed")


# CUDA 11 finds the driver's functions by dlsym or the first cuGetProcAddress, and later ones by the second.
@pytest.mark.parametrize("major", [11, 12, 13])
def test_each_release_of_the_cuda_runtime_is_held(launcher, card, figure, major):
    command = script("runtime_library.py", find_runtime(major))
    bare = launcher.bare.start(command)
    if status := bare.call("fill", 64):
        pytest.skip(f"the runtime of CUDA {major} returns {status} on the bare driver")
    worker = launcher.share(2048, 50).start(command)
    assert worker.call("major_version") == major
    assert worker.call("fill", 4096) == OUT_OF_MEMORY
    held = card.held_mib(worker)
    figure(f"CUDA {major}'s runtime", f"holds {held} of 2048 MiB")
    expect_full(worker, held, 2048, slack_mib=96)
