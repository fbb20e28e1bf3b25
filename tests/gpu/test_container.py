"""A CDI file, applied in plain namespaces, limits an image with no driver and a job with no variables.

The same test runs on the simulated GPUs, without PyTorch.
"""

import json
from pathlib import Path

import pytest
from support.command import output
from support.namespaces import MULTIARCH, container, image_of_this_machine, require_namespaces

from .launcher import Place, require_modules, script
from .timing import full_rate, settled_rates

QUOTA_MIB = 4096
CEILING = 30


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("torch", marks=pytest.mark.gpu),
        pytest.param("simulated", marks=pytest.mark.measures_time),
    ],
)
def test_a_container_keeps_to_its_share_and_the_host_sees_it(aliquot, launcher, tmp_path, figure, kind):
    require_namespaces()
    is_real = kind == "torch"
    if is_real:
        require_modules("torch")

    def on_host(*words):
        return output(aliquot, *words, *([] if is_real else ["--simulate"]), env=launcher.env)

    on_host("create", "box", "--gpus", 0, "--memory", f"{QUOTA_MIB}MiB")
    volume = image_of_this_machine(tmp_path / "image")
    prefix = container(tmp_path / "image", on_host("cdi", "box"), env=[], volumes=[volume])
    worker = Place(launcher, tuple(prefix)).start(script("contained.py", kind))
    pid_inside, variables, nodes = worker.call("setting")
    assert (pid_inside, variables, len(nodes)) == (1, "", 1 if is_real else 0)

    full = full_rate(worker)
    on_host("set", "box", "--compute", CEILING)
    percent = 100 * settled_rates([worker])[0] / full
    assert percent == pytest.approx(CEILING, abs=3)

    worker.call("compile_ptx")
    for library in ["libcuda.so.1", "libcuda.so", f"{MULTIARCH}/libcuda.so.1"]:
        assert worker.call("total_mib", library) == QUOTA_MIB, library
    assert "/libcuda.so.1" in worker.call("output_of", "/sbin/ldconfig", "-p")
    if is_real:
        query = ["--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        assert worker.call("output_of", "/usr/bin/nvidia-smi", *query).split() == [str(QUOTA_MIB)]
    assert worker.call("fill", 2 * QUOTA_MIB), "nothing was refused"

    listing = json.loads(on_host("ps", "--json"))
    [share] = listing["shares"]
    [pid] = map(int, Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text().split())
    held_mib = share["gpus"][0]["memory_used_bytes"] >> 20
    if is_real:
        figure("container", f"{percent:.1f}% at {CEILING}; holds {held_mib} of {QUOTA_MIB} MiB")
    assert share["pids"] == [pid] and "contained.py" in share["command"]
    assert QUOTA_MIB - 192 <= held_mib <= QUOTA_MIB
    assert [gpu["outside_processes"] for gpu in listing["gpus"]] == [[]] * len(listing["gpus"])
