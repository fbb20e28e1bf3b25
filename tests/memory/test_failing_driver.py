"""A quota holds when the driver fails at what Aliquot asks it about a call."""

import os

import pytest
from support import GIB, code_of
from support import cuda_types as cu
from support.routes import fill, take
from support.simulator import knobs
from support.worker import Worker

QUOTA = 2 * GIB
NOT_PERMITTED = 800


def fail(_, rules):
    os.environ["ALIQUOT_SIM_FAIL"] = rules


@pytest.mark.parametrize(
    ("question", "route", "code"),
    [
        ("cuCtxGetCurrent", "plain", cu.UNKNOWN),
        ("cuDeviceGet", "virtual-handle", cu.OUT_OF_MEMORY),
        ("cuStreamGetCtx", "ordered-cuMemAllocAsync", cu.UNKNOWN),
        ("cuCtxGetCurrent", "array-2d", cu.OUT_OF_MEMORY),
    ],
)
def test_an_allocation_fails_as_the_question_about_it_did(jobs, share, sim, question, route, code):
    worker = Worker(jobs, share("--memory", QUOTA), knobs(fail=""), device=int(question == "cuDeviceGet"))
    worker.run(fail, f"{question}:{code}")
    before = sim.held()
    assert worker.run(fill, route) == [0, code]
    assert sim.held() == before
    worker.run(fail, "")
    worker.alloc(GIB)


def use_and_give_back(cuda, rules):
    busy, stream = cuda.function(), cuda.stream()
    library = cuda.library()
    plain, ordered, handle = cuda.alloc(GIB // 4), cuda.alloc_async(GIB // 4, stream), cuda.create(GIB // 4)
    mapped = cuda.map(handle, GIB // 4)
    fail(cuda, rules)
    cuda.launch(busy, 1, stream=stream)
    cuda.cuMemsetD8Async(plain, 0, 1, stream)
    cuda.cuMemFreeAsync(ordered, stream)
    cuda.cuStreamSynchronize(stream)
    cuda.cuStreamDestroy_v2(stream)
    cuda.free(plain)
    cuda.cuMemUnmap(mapped, GIB // 4)
    cuda.cuMemRelease(handle)
    cuda.cuLibraryUnload(library)
    cuda.cuDevicePrimaryCtxReset_v2(0)


@pytest.mark.parametrize(
    "rules",
    [
        f"cuCtxGetCurrent:{cu.UNKNOWN},cuStreamIsCapturing:{cu.UNKNOWN}",
        f"cuStreamGetCtx:{cu.OUT_OF_MEMORY}",
        f"cuFuncGetAttribute:{cu.UNKNOWN},cuKernelGetFunction:{cu.UNKNOWN}",
    ],
)
def test_launches_frees_and_resets_reach_the_driver_whatever_it_answers(jobs, share, sim, rules):
    worker = Worker(jobs, share("--memory", QUOTA, "--compute", 50), knobs(fail=""))
    worker.run(use_and_give_back, rules)
    assert sim.held() == 0


def test_without_a_quota_an_allocation_needs_no_answer(jobs, share):
    worker = Worker(jobs, share("--compute", 50), knobs(fail=""))
    worker.run(fail, f"cuCtxGetCurrent:{cu.UNKNOWN}")
    assert worker.run(take, "plain") == [1, 0]


def test_no_context_is_made_while_the_size_of_the_device_is_unknown(jobs, share):
    worker = Worker(jobs, share("--memory", QUOTA), knobs(fail="cuDeviceGetAttribute:999@1"), device=None)
    assert [code_of(worker.use, 0) for _ in range(2)] == [NOT_PERMITTED, 0]
    assert "does not tell the size of device 0" in worker.job.stderr


def test_the_failure_of_a_question_of_the_programs_own_does_not_reach_its_next_call(jobs, share):
    worker = Worker(jobs, share("--memory", QUOTA), knobs(fail=""))
    worker.run(fail, f"cuCtxGetCurrent:{cu.UNKNOWN}@1")
    assert code_of(worker.get, "cuCtxGetCurrent") == cu.UNKNOWN
    worker.alloc(GIB)
