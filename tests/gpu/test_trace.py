"""Frameworks give the same results under `aliquot trace`, and the log makes sense of the real driver."""

import json
import subprocess
from collections import Counter

import pytest

from .frameworks import COMPILE_SECONDS, FRAMEWORKS
from .launcher import Place, require_tool
from .worker import EXIT_SECONDS

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(300)]


@pytest.mark.parametrize("name", ["torch_eager", "torch_graphs", "jax"])
def test_a_framework_gives_the_same_results_and_its_kernels_are_named(
    aliquot, launcher, tmp_path, name, figure
):
    framework, log, modules = FRAMEWORKS[name], tmp_path / "calls.log", tmp_path / "modules"
    flags = ["--memory", "4GiB", "--format", "json", "-o", log, "--dump-modules", modules]
    place = Place(launcher, tuple(map(str, [aliquot, "trace", *flags, "--"])))
    command = framework.command(programs=None)
    bare = launcher.bare.start(command, **framework.env, **framework.bare_env)
    traced = place.start(command, **framework.env)
    assert traced.call("digest", seconds=COMPILE_SECONDS) == bare.call("digest", seconds=COMPILE_SECONDS)
    traced.ask_to_exit()
    assert traced.stop(EXIT_SECONDS) == 0

    calls = [call for call in map(json.loads, log.read_text().splitlines()) if call["state"] != "running"]
    launches = [
        call["arguments"]["f"]["name"] for call in calls if call["function"].startswith("cuLaunchKernel")
    ]
    kinds = Counter(path.suffix for path in modules.iterdir())
    figure(f"trace of {name}", f"{len(calls)} calls, {len(launches)} launches, modules {dict(kinds)}")
    assert launches and None not in launches
    assert any(call["function"] == "cuGetExportTable" for call in calls)
    assert kinds and set(kinds) <= {".fatbin", ".cubin", ".ptx"}
    for kind in kinds.keys() - {".ptx"}:
        smallest = min(modules.glob(f"*{kind}"), key=lambda path: path.stat().st_size)
        subprocess.run([require_tool("cuobjdump"), "-lelf", smallest], check=True, capture_output=True)


def test_a_static_runtime_passes_its_integrity_checks(aliquot, launcher, programs, tmp_path):
    log, command = tmp_path / "calls.log", [programs["static_runtime"]]
    flags = ["--memory", "2GiB", "--compute", 30, "-o", log]
    traced = Place(launcher, tuple(map(str, [aliquot, "trace", *flags, "--"]))).start(command)
    assert traced.call("digest") == launcher.bare.start(command).call("digest")
    assert traced.stop(EXIT_SECONDS) == 0
    assert "cuGetExportTable" in log.read_text()
