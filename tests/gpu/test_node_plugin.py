"""A CDI file that the node plugin has prepared in slots mode, applied in plain namespaces.

The same test runs on the simulated GPUs, without PyTorch.
"""

import time
from pathlib import Path

import pytest
from support.command import output
from support.namespaces import container, image_of_this_machine, require_namespaces

from .launcher import Place, require_modules, script
from .timing import full_rate, settled_rates

SLOTS, TAKEN, PERCENT = 10, 3, 30
MOST_RESIDENT_BYTES = 50_000_000


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("torch", marks=pytest.mark.gpu),
        pytest.param("simulated", marks=pytest.mark.measures_time),
    ],
)
def test_a_pod_keeps_to_its_slots_and_the_plugin_stays_small(build_dir, launcher, tmp_path, figure, kind):
    require_namespaces()
    is_real = kind == "torch"
    require_modules("grpc", *(["torch"] if is_real else []))
    from support.slots import BYSTANDERS, slots_node
    from support.waiting import until

    with slots_node(build_dir) as node:
        node.start(f"--slots-per-gpu={SLOTS}", simulate=not is_real)
        kubelet, slots = node.kubelet, node.kubelet.slots[:TAKEN]
        kubelet.pods = {"team/train": slots}
        begun = time.monotonic()
        device = kubelet.allocate(slots)
        milliseconds = 1000 * (time.monotonic() - begun)
        kubelet.pre_start(slots)
        [quota] = until(
            lambda: node.scrape().values("share_memory_limit_bytes", namespace="team", pod="train")
        )
        quota_mib = int(quota) >> 20
        assert 0.28 < quota / node.scrape().value("gpu_memory_size_bytes", gpu=0) <= 0.3

        volume = image_of_this_machine(tmp_path / "image")
        prefix = container(tmp_path / "image", node.cdi_text(device), env=[], volumes=[volume])
        worker = Place(launcher, tuple(prefix)).start(script("contained.py", kind))
        pid_inside, variables, nodes = worker.call("setting")
        assert (pid_inside, variables, len(nodes)) == (1, "", 1 if is_real else 0)

        [limited] = settled_rates([worker], 1.5, settle=0.5)
        lift = ["set", device.split("=")[1], "--compute", "none", *([] if is_real else ["--simulate"])]
        output(node.host / "current/bin/aliquot", *lift, env={"ALIQUOT_STATE_DIR": node.state})
        percent = 100 * limited / full_rate(worker)
        assert percent == pytest.approx(PERCENT, abs=3)

        worker.call("compile_ptx")
        assert worker.call("total_mib", "libcuda.so.1") == quota_mib
        if is_real:
            query = ["--query-gpu=memory.total", "--format=csv,noheader,nounits"]
            assert worker.call("output_of", "/usr/bin/nvidia-smi", *query).split() == [str(quota_mib)]
        assert worker.call("fill", 2 * quota_mib), "nothing was refused"
        held_mib = int(node.scrape().value("share_memory_used_bytes", pod="train")) >> 20
        resident = node.resident_bytes()
        if is_real:
            figure("node plugin", f"{percent:.1f}% at {PERCENT}; holds {held_mib} of {quota_mib} MiB")
            figure("node plugin", f"prepares in {milliseconds:.0f} ms; {resident / 1e6:.1f} MB resident")
        assert quota_mib - 192 <= held_mib <= quota_mib
        assert resident < MOST_RESIDENT_BYTES, Path(f"/proc/{node.plugins[-1].pid}/status").read_text()
        assert kubelet.healthy == kubelet.slots

        assert worker.stop() == 0
        kubelet.pods = BYSTANDERS
        until(lambda: node.remains() == [])
