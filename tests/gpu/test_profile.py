"""`aliquot profile` with NVIDIA's CUPTI."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.chrome_trace import ChromeTrace

from .launcher import Place, require_modules, script

pytestmark = pytest.mark.gpu


def steps(place, kind):
    ended = place.run(script("profiled_steps.py", kind), seconds=90)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout.splitlines()[-1]) | {"stderr": ended.stderr}


def profiled(launcher, aliquot, file, *flags):
    return Place(launcher, (str(aliquot), "profile", "-o", str(file), *flags, "--"))


def work_in_window(trace, report, category):
    began, ended = trace.time_of(report["began_ns"]), trace.time_of(report["ended_ns"])
    return [each for each in trace.slices(category) if began < each["ts"] < ended]


@pytest.fixture(scope="module")
def by_torch(new_launcher):
    require_modules("torch")
    return steps(new_launcher().bare, "torch_profiler")


def test_pytorchs_results_are_unchanged_and_its_profiler_agrees(
    launcher, aliquot, tmp_path, by_torch, figure
):
    report = steps(profiled(launcher, aliquot, tmp_path / "trace.json"), "torch")
    assert report["digest"] == by_torch["digest"]
    assert "aliquot: warning" not in report["stderr"]
    trace = ChromeTrace(tmp_path / "trace.json")
    kernels, copies, memsets = (
        work_in_window(trace, report, each) for each in ("kernel", "memcpy", "memset")
    )
    ours, theirs = float(sum(each["dur"] for each in kernels)), sum(by_torch["kernel"])
    figure("profile", f"{len(kernels)} kernels in {ours / 1000:.2f} ms")
    figure("profile", f"torch.profiler: {len(by_torch['kernel'])} in {theirs / 1000:.2f} ms")
    assert len(kernels) == len(by_torch["kernel"]) > 500
    assert ours == pytest.approx(theirs, rel=0.03)
    assert (len(copies), len(memsets)) == (len(by_torch["gpu_memcpy"]), len(by_torch["gpu_memset"]))
    assert all("thread" in each["args"] for each in kernels + copies + memsets)
    # The backward pass has a thread of its own.
    assert len({each["args"]["thread"] for each in kernels}) == 2
    assert sum("graph" in each["args"] for each in kernels) == 2


def test_a_job_with_a_profiler_of_its_own_still_runs(launcher, aliquot, tmp_path, by_torch, figure):
    report = steps(profiled(launcher, aliquot, tmp_path / "trace.json"), "torch_profiler")
    assert report["digest"] == by_torch["digest"]
    ours = work_in_window(ChromeTrace(tmp_path / "trace.json"), report, "kernel")
    figure("both profilers", f"Aliquot saw {len(ours)} kernels, torch.profiler {len(report['kernel'])}")
    assert len(ours) == len(by_torch["kernel"]) or "the job's own profiler" in report["stderr"]


def test_jaxs_results_are_unchanged_under_limits(launcher, aliquot, tmp_path):
    require_modules("jax", "jax_plugins")
    launcher.env |= {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.25"}
    limited = profiled(launcher, aliquot, tmp_path / "trace.json", "--memory", "8GiB", "--compute", "30")
    with ThreadPoolExecutor() as pool:
        bare, report = pool.map(steps, [launcher.bare, limited], ["jax"] * 2)
    assert report["digest"] == bare["digest"]
    assert "aliquot: warning" not in report["stderr"]
    trace = ChromeTrace(tmp_path / "trace.json")
    kernels = work_in_window(trace, report, "kernel")
    assert len(kernels) >= 20 and all("thread" in each["args"] for each in kernels)
    memory = [each["args"] for each in trace.counter(f"GPU {kernels[0]['args']['gpu']} memory")]
    assert 2 << 30 < max(each["held"] for each in memory) < memory[0]["quota"] == 8 << 30
