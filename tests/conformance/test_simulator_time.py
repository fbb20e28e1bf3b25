"""The simulator's timeline: slices, collectives, and processes that stop or die.

Queued work runs by the clock alone, so these figures do not depend on how busy the machine is.
"""

import ctypes
import random
import signal
import time

import pytest
from support import GIB, MIB, Cuda, barrier, release, send
from support import cuda_types as cu
from support.waiting import until


def run_kernels(name, count, *values):
    cuda = Cuda.start()
    function = cuda.function(name)
    cuda.alloc(GIB)
    barrier()
    for _ in range(count):
        cuda.launch(function, *values)
    barrier()
    cuda.cuCtxSynchronize()
    barrier()


def start_busy(simulated, count=1):
    """Jobs that have a minute of work queued, and make no further call."""
    jobs = [simulated.start(run_kernels, "busy", 60, 1_000_000) for _ in range(count)]
    release(jobs)
    for job in jobs:
        job.receive()
    return jobs


def test_two_busy_processes_split_the_gpu_and_lose_the_switches(simulated, sim):
    first, second = start_busy(simulated, 2)
    each = 100 * 2.1 / (2 * (2.1 + 0.17))
    assert sim.busy_percent(first.pid, second.pid, seconds=0.5) == pytest.approx([each, each], abs=0.5)


def test_a_killed_process_leaves_neither_memory_nor_work(simulated, sim):
    victim, survivor = start_busy(simulated, 2)
    assert sim.held() == 2 * sim.held(survivor.pid) > 2 * GIB
    victim.kill()
    assert sim.held() == sim.held(survivor.pid)
    assert sim.busy_percent(survivor.pid, seconds=0.3)[0] > 99


def test_busy_time_is_the_sum_of_the_kernels(simulated, sim):
    job = simulated.start(run_kernels, "busy", 3000, 50)
    release([job])
    release([job])
    job.receive()
    assert sim.busy(job.pid) == pytest.approx(0.15)


def test_a_collective_spins_until_its_last_rank_arrives(simulated, sim):
    early, late = (
        simulated.start(run_kernels, "meet", 5, 1000, 7, 2, CUDA_VISIBLE_DEVICES=gpu) for gpu in "01"
    )
    release([early])
    release([early])
    assert sim.busy_percent(early.pid, seconds=0.2)[0] > 99
    release([late])
    release([late])
    early.receive()
    late.receive()
    assert sim.busy(early.pid) > 0.2
    assert sim.busy(late.pid, gpu=1) == pytest.approx(0.005, abs=0.0001)


def hammer():
    cuda = Cuda.start()
    busy = cuda.function()
    send()
    while True:
        cuda.launch(busy, 1)
        cuda.free(cuda.alloc(4 * MIB))


def serve_requests():
    cuda = Cuda.start()
    busy = cuda.function()
    while barrier():
        cuda.launch(busy, 10)
        cuda.free(cuda.alloc(4 * MIB))


def test_a_process_stopped_anywhere_blocks_nobody(simulated, sim):
    victim, witness = simulated.start(hammer), simulated.start(serve_requests)
    victim.receive()
    witness.receive()
    for _ in range(100):
        time.sleep(random.uniform(0, 0.002))
        victim.signal(signal.SIGSTOP)
        victim.wait_until_stopped()
        witness.send(True)
        witness.receive()
        victim.signal(signal.SIGCONT)
    assert sim.busy(witness.pid) == pytest.approx(100 * 10e-6)


def wait_for_the_host():
    cuda = Cuda.start()
    word = ctypes.c_uint32.from_address(cuda.get("cuMemAllocHost_v2", 4))
    cuda.cuStreamWaitValue32_v2(0, ctypes.addressof(word), 1, 0)
    cuda.launch(cuda.function(), 1000)
    barrier(cuda.raw("cuStreamQuery", 0))
    word.value = 1
    barrier()


def test_a_waiting_stream_goes_on_when_the_host_writes(simulated, sim):
    job = simulated.start(wait_for_the_host)
    assert job.receive() == cu.NOT_READY
    assert sim.busy(job.pid) == 0
    job.send()
    until(lambda: sim.busy(job.pid) >= 0.001)
    assert sim.busy(job.pid) == 0.001


def copies():
    cuda = Cuda.start()
    first, second, host = cuda.alloc(GIB), cuda.alloc(GIB), cuda.get("cuMemAllocHost_v2", GIB)
    before = cuda.record(timed=True)
    cuda.cuMemcpyHtoDAsync_v2(first, host, GIB, 0)
    barrier(cuda.elapsed_ms(before, cuda.record(timed=True)))
    cuda.cuMemcpyDtoD_v2(second, first, GIB)
    cuda.cuCtxSynchronize()
    barrier()


def test_only_copies_within_the_device_occupy_the_gpu(simulated, sim):
    job = simulated.start(copies)
    assert job.receive() > 20
    assert sim.busy(job.pid) == 0
    job.send()
    job.receive()
    assert sim.busy(job.pid) == pytest.approx(GIB / 2e12, rel=0.01)


def cpu_while_waiting():
    cuda = Cuda.start()
    cuda.launch(cuda.function(), 500_000)
    before = time.process_time()
    cuda.cuCtxSynchronize()
    return time.process_time() - before


@pytest.mark.measures_time
def test_a_synchronise_sleeps(simulated):
    assert simulated.run(cpu_while_waiting) < 0.1
