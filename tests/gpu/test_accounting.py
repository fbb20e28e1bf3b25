"""A share's use rises and falls with what it really holds."""

import itertools

import pytest

from .memory import DRIFT_MIB, SUCCESS, expect_use, used_mib

pytestmark = pytest.mark.gpu


def test_every_pairing_of_allocator_and_free_acts_as_bare_and_releases_the_charge_once(launcher, allocations):
    bare, worker = launcher.bare.start(allocations), launcher.share(2048).start(allocations)
    # An array stays through every free_all, so a charge released twice shows as use below this line.
    assert worker.call("take_array", 256) == SUCCESS
    baseline = used_mib(worker)
    routes = ("plain", "pitched", "async", "first_pool", "managed")
    for route, free in itertools.product(routes, ("plain", "async")):
        pairing = f"{route} allocation, {free} free"
        assert [each.call("take", route, 96) for each in (bare, worker)] == [SUCCESS] * 2, pairing
        expect_use(worker, baseline + 96, f"{pairing}: before the free", drift_mib=16)
        assert worker.call("free_all", free) == bare.call("free_all", free), pairing
        for each in (bare, worker):
            # Whatever the driver would not free the first way is still there.
            assert each.call("free_all", "plain") in ([], [SUCCESS]), pairing
            each.call("trim")
        expect_use(worker, baseline, f"{pairing}: after the free", drift_mib=16)


def test_memory_from_graph_nodes_is_charged_until_it_is_freed_and_trimmed(launcher, allocations, card):
    worker = launcher.share(2048).start(allocations)
    empty = used_mib(worker)
    assert [worker.call("take", "graph", 128) for _ in range(3)] == [SUCCESS] * 3
    assert card.held_mib(worker) >= empty + 384 - DRIFT_MIB
    expect_use(worker, card.held_mib(worker), "after three graphs ran")
    assert worker.call("free_all", "plain") == [SUCCESS]
    expect_use(worker, card.held_mib(worker), "after the frees")
    worker.call("trim")
    expect_use(worker, empty, "after the trim", drift_mib=16)


def test_use_rises_with_each_allocation_and_reads_the_same_in_the_next_process(launcher, allocations, figure):
    share = launcher.share(2048)
    # A process without a context keeps the share alive between the two.
    share.start([*allocations, "no_context"]).wait_until_ready()
    runs = []
    for _ in range(2):
        worker = share.start(allocations)
        readings = [used_mib(worker)]
        for mib in (256, 256, 512):
            assert worker.call("take", "plain", mib) == SUCCESS
            readings.append(used_mib(worker))
        assert worker.stop() == 0
        runs.append(readings)
    first, second = runs
    figure("use in two runs", f"{first}, {second} MiB")
    assert [used - first[0] for used in first] == pytest.approx([0, 256, 512, 1024], abs=2)
    assert second == pytest.approx(first, abs=2)


def test_virtual_memory_on_the_host_acts_as_bare_and_is_not_charged(launcher, allocations):
    bare, worker = launcher.bare.start(allocations), launcher.share(2048).start(allocations)
    before = used_mib(worker)
    assert worker.call("create_on_new_thread", "host", 128) == bare.call("create_on_new_thread", "host", 128)
    expect_use(worker, before, "after taking host memory")


def test_virtual_memory_from_a_thread_without_a_context_is_charged_to_its_gpu(launcher, allocations):
    worker = launcher.share(2048).start(allocations)
    before = used_mib(worker)
    assert worker.call("create_on_new_thread", "device", 256) == SUCCESS
    expect_use(worker, before + 256, "after taking virtual memory")
