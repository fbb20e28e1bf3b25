"""How many processes, GPUs and allocations a share can have, and what happens past that."""

import contextlib
import fcntl
import os
import resource
import struct
import subprocess

import pytest
from support import GIB, KIB, MIB, Cuda, barrier, code_of
from support.simulator import CONTEXT_BYTES
from support.worker import Worker

GPU_KEYS_OFFSET = 40  # See src/share/layout.h.
NOT_PERMITTED = 800


@pytest.fixture
def team(aliquot, share):
    subprocess.run([aliquot, "create", "--simulate", "team", "--memory", "2GiB"], check=True)
    return share("--name", "team")


@pytest.fixture
def folder(team, state_dir):
    return state_dir / f"user-{os.geteuid()}" / "team"


def code_of_starting():
    return code_of(Cuda.start)


def test_a_share_takes_1024_processes_and_refuses_the_next_until_one_ends(jobs, team, folder):
    with open(folder / "state", "r+b") as state:
        fcntl.lockf(state, fcntl.LOCK_EX, 1023)  # A process is a lock on a byte.
        last = Worker(jobs, team)
        assert last.room() == 2 * GIB - CONTEXT_BYTES
        late = jobs.start(code_of_starting, prefix=team)
        assert late.result() == NOT_PERMITTED
        assert "a share holds at most 1024 CUDA processes" in late.stderr
        last.exit()
        assert jobs.run(code_of_starting, prefix=team) == 0


def test_a_share_takes_16_gpus_and_refuses_the_next(jobs, team, folder, sim):
    with open(folder / "state", "r+b") as state:
        state.seek(GPU_KEYS_OFFSET)
        state.write(struct.pack("15Q", *range(1, 16)))
    worker = Worker(jobs, team)
    assert code_of(worker.use, 1) == NOT_PERMITTED
    assert code_of(worker.create, GIB, 1) == NOT_PERMITTED
    assert worker.job.stderr.count("a share uses at most 16 GPUs") == 1
    assert sim.held(gpu=1) == 0
    assert worker.room() == 2 * GIB - CONTEXT_BYTES


def test_a_gpu_past_the_64th_that_a_process_sees_is_refused(jobs, team):
    # The driver then accepts every ordinal.
    worker = Worker(jobs, team, env={"ALIQUOT_SIM_FAIL": "cuDeviceGet:0"}, device=None)
    assert code_of(worker.use, 64) == NOT_PERMITTED
    assert "only the first 64 GPUs" in worker.job.stderr


def hold_many(count):
    cuda = Cuda.start()
    pointers = [cuda.alloc(KIB) for _ in range(count)]
    barrier(cuda.memory_info()[0])
    for pointer in pointers:
        cuda.free(pointer)
    return cuda.memory_info()[0]


def test_only_the_quota_limits_the_number_of_allocations(jobs, team):
    job = jobs.start(hold_many, 66 * 1024, prefix=team)
    assert job.receive() == 2 * GIB - CONTEXT_BYTES - 66 * MIB
    job.send()
    assert job.result() == 2 * GIB - CONTEXT_BYTES


def launch_without_descriptors():
    cuda = Cuda.start()
    kernel = cuda.function()
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with contextlib.suppress(OSError):
        while True:
            os.dup(0)
    cuda.launch(kernel, 1)
    cuda.cuCtxSynchronize()


def test_a_process_that_cannot_open_its_neighbours_says_so_and_goes_on(jobs, team):
    job = jobs.start(launch_without_descriptors, prefix=team)
    job.result()
    assert job.stderr.count("has run out of file descriptors") == 1


def test_a_kept_share_survives_an_editor_that_pads_its_policy(jobs, share, team, folder):
    (folder / "policy").write_text("\ufeffaliquot-policy 1 \r\n \r\nmemory\t1GiB \r\nkept \r\nend")
    subprocess.run([*share(), "true"], check=True)
    assert Worker(jobs, team).room() == GIB - CONTEXT_BYTES
