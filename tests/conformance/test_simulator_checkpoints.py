"""The simulator's checkpoint API does what driver 580 was seen to do, crashes included."""

import signal

import pytest
from support import GIB, MIB, code_of
from support import cuda_types as cu
from support.simulator import CONTEXT_BYTES
from support.worker import Worker

ILLEGAL_STATE, OPERATING_SYSTEM = 401, 304


@pytest.fixture
def start(jobs, sim):
    return lambda **options: Worker(jobs, env=sim.env(checkpoint_ms=1), **options)


def take(caller, target, *steps):
    return [caller.raw(f"cuCheckpointProcess{step}", target.pid, None) for step in steps]


def test_a_checkpoint_frees_the_card_and_a_restore_takes_it_again(start, sim):
    caller, target = start(device=None), start()
    assert take(caller, target, "Checkpoint", "Lock", "Checkpoint", "Unlock") == [
        ILLEGAL_STATE,
        0,
        0,
        ILLEGAL_STATE,
    ]
    assert (sim.held(), caller.nvml.processes(), target.get("cuCtxGetDevice")) == (0, [], 0)
    assert take(caller, target, "Restore", "Unlock") == [0, 0]
    assert sim.held() == CONTEXT_BYTES


def synchronise(cuda):
    cuda.cuCtxSynchronize()


def test_some_calls_crash_a_checkpointed_process(start):
    caller, target = start(device=None), start()
    take(caller, target, "Lock", "Checkpoint")
    target.begin(synchronise)
    assert target.job.wait() == -signal.SIGSEGV


def test_a_restore_without_room_loses_the_process(start):
    caller, target = start(), start()
    target.alloc(GIB)
    take(caller, target, "Lock", "Checkpoint")
    block = caller.alloc(caller.free_bytes() - GIB)
    assert take(caller, target, "Restore") == [cu.OUT_OF_MEMORY]
    caller.free(block)
    assert take(caller, target, "Restore") == [OPERATING_SYSTEM]


def test_managed_memory_fails_the_checkpoint_and_leaves_the_process_locked(start):
    caller, target = start(device=None), start()
    target.get("cuMemAllocManaged", MIB, 1)
    assert take(caller, target, "Lock", "Checkpoint", "Unlock") == [0, cu.NOT_SUPPORTED, 0]
    assert code_of(target.alloc, MIB) == 0
