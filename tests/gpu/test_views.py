"""CUDA, NVML and nvidia-smi show a share its own GPU, and agree."""

import time

import pytest

from .launcher import require_tool
from .memory import DRIFT_MIB, SUCCESS

pytestmark = pytest.mark.gpu


def query_smi(place, fields):
    query = [require_tool("nvidia-smi"), "--id=0", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    result = place.run(query)
    assert result.returncode == 0, result
    return result


def test_every_view_shows_the_quota_and_the_same_use(launcher, allocations, monitor, card, figure):
    share = launcher.share(8192)
    worker, watcher = share.start(allocations), share.start(monitor)
    neighbour = launcher.share(2048).start(allocations)
    assert [worker.call("take", "plain", 256), neighbour.call("take", "plain", 1024)] == [SUCCESS] * 2

    views = {"cuda": worker.call("view"), **watcher.call("memory")}
    smi = query_smi(share, "memory.total,memory.free,memory.used").stdout.split(",")
    views["nvidia-smi"] = dict(zip(("total", "free", "used"), map(int, smi), strict=True))
    held = card.held_mib(worker)
    figure("views", f"driver {held} MiB, " + ", ".join(f"{n} {8192 - v['free']}" for n, v in views.items()))
    assert views["cuda"]["device_total"] == 8192
    for name, view in views.items():
        assert view["total"] == 8192, name
        assert view["free"] == pytest.approx(8192 - held, abs=DRIFT_MIB), name
        if name != "cuda":
            assert view["used"] == pytest.approx(held, abs=DRIFT_MIB), name

    assert worker.call("free_all", "plain") == [SUCCESS]
    assert worker.call("take", "plain", 8192 * 9 // 10) == SUCCESS, "nine tenths of the total should fit"


def test_each_share_lists_only_its_own_processes(launcher, allocations, monitor, card):
    shares = [launcher.share(2048), launcher.share(2048)]
    tenants = [[share.start(allocations) for _ in range(count)] for count, share in enumerate(shares, 1)]
    watchers = [share.start(monitor) for share in shares]
    for worker in tenants[0] + tenants[1]:
        assert worker.call("take", "plain", 64) == SUCCESS
    for workers, watcher in zip(tenants, watchers, strict=True):
        expected = {worker.pid: card.held_mib(worker) for worker in workers}
        assert dict(watcher.call("processes")) == pytest.approx(expected, abs=DRIFT_MIB)


def test_a_share_without_a_ceiling_sees_its_own_utilisation(launcher, programs, monitor, figure):
    busy, idle = launcher.share(2048), launcher.share(2048)
    worker = busy.start([programs["loads"], "half_time"])
    watchers = [share.start(monitor) for share in (busy, idle)]
    for watcher in watchers:
        watcher.wait_until_ready()
    worker.send("run", 1.8)
    # The last reading counts: by then the load has filled a whole sampling period of up to a second.
    for _ in range(3):
        time.sleep(0.5)
        own, neighbours = (watcher.call("utilisation") for watcher in watchers)
    worker.receive()
    figure("utilisation", f"{own}% for a load of 50%, {neighbours}% in an idle share")
    assert own == pytest.approx(50, abs=10)
    assert neighbours == 0


def test_a_query_of_nvidia_smi_gains_no_bytes_on_either_stream(launcher):
    bare, shared = (query_smi(place, "name,uuid") for place in (launcher.bare, launcher.share(2048, 30)))
    assert "GPU-" in bare.stdout
    assert (shared.stdout, shared.stderr) == (bare.stdout, bare.stderr)
