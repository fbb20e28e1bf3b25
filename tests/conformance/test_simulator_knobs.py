"""The ALIQUOT_SIM_* variables."""

import ctypes
import os
import signal
import time

import pytest
from support import GIB, MIB, Cuda, JobFailed, Nvml, barrier, code_of, nvml
from support.simulator import CONTEXT_BYTES, knobs
from support.waiting import until


def allocate(times):
    cuda = Cuda.start()
    return [code_of(cuda.alloc, MIB) for _ in range(times)]


@pytest.mark.parametrize(
    ("rule", "codes"),
    [
        ("cuMemAlloc_v2:2", [2, 2, 2]),
        ("cuMemAlloc_v2:999@2", [0, 999, 0]),
        ("cuMemAlloc*:2@2+", [0, 2, 2]),
        ("cuMemAlloc:2,cuMemAlloc_v2:1@3", [0, 0, 1]),
    ],
)
def test_a_rule_fails_the_calls_that_it_names(simulated, sim, rule, codes):
    assert simulated.run(allocate, 3, **knobs(fail=rule)) == codes
    assert (sim.calls("cuMemAlloc_v2"), sim.contexts_created()) == (3, 1)


def arm_later():
    cuda = Cuda.start()
    cuda.alloc(MIB)
    os.environ.update(knobs(fail="cuMemAlloc_v2:2@1"))
    return [code_of(cuda.alloc, MIB) for _ in range(2)]


def test_a_variable_that_starts_empty_can_be_armed_later(simulated):
    assert simulated.run(arm_later, **knobs(fail="")) == [2, 0]


@pytest.mark.parametrize(("name", "value"), [("fail", "cuInit"), ("delay", "cuInit:soon"), ("pids", "other")])
def test_a_malformed_knob_aborts_and_names_itself(simulated, name, value):
    job = simulated.start(allocate, 1, **knobs(**{name: value}))
    assert job.wait() == -signal.SIGABRT
    assert f"ALIQUOT_SIM_{name.upper()}" in job.stderr


def time_allocation():
    cuda = Cuda.start()
    began = time.monotonic()
    cuda.alloc(MIB)
    return time.monotonic() - began


def test_a_call_can_be_delayed(simulated):
    assert simulated.run(time_allocation, **knobs(delay="cuMemAlloc_v2:200")) >= 0.2


def test_a_call_can_be_blocked_until_the_test_says(simulated, sim):
    job = simulated.start(allocate, 1, **knobs(block="cuMemAlloc_v2"))
    until(lambda: sim.calls("cuMemAlloc_v2"))
    with pytest.raises(JobFailed, match="sent no result"):
        job.result(timeout=0.2)
    sim.unblock()
    assert job.result() == [0]


def test_a_process_can_be_stopped_or_killed_inside_a_call(simulated, sim):
    job = simulated.start(allocate, 3, **knobs(stop="cuMemAlloc_v2@2", kill="cuMemAlloc_v2@3"))
    job.wait_until_stopped()
    assert sim.calls("cuMemAlloc_v2") == 2
    job.signal(signal.SIGCONT)
    assert job.wait() == -signal.SIGKILL


def hold(size):
    Cuda.start().alloc(size)
    barrier()


def own_figure():
    Cuda.start()
    return Nvml.start().own_memory()


@pytest.mark.parametrize(
    ("mode", "figure"), [("local", CONTEXT_BYTES), ("host", None), ("colliding", CONTEXT_BYTES + GIB)]
)
def test_nvml_can_report_pids_of_another_namespace(simulated, mode, figure):
    simulated.start(hold, GIB).receive()
    assert simulated.run(own_figure, **knobs(pids=mode)) == figure


def time_until_memory_shows():
    library, began = Nvml.start(), time.monotonic()
    Cuda.start().alloc(GIB)
    until(library.own_memory)
    shown = time.monotonic()
    until(lambda: library.own_memory() == CONTEXT_BYTES + GIB)
    return shown - began


def test_nvml_can_report_late(simulated):
    assert simulated.run(time_until_memory_shows, **knobs(nvml_lag_ms=500)) >= 0.5


def describe():
    cuda, library = Cuda.start(), Nvml.start()
    lists = {
        kind: [used for _, used in library.processes(kind=kind)]
        for kind in ("Compute", "Graphics", "MPSCompute")
    }
    return {
        **lists,
        "memory": code_of(library.memory),
        "sms": cuda.get("cuDeviceGetAttribute", 16, 0),
        "mig": library.get("nvmlDeviceGetMigMode", library.device(), ..., ctypes.byref(ctypes.c_uint())),
    }


@pytest.mark.parametrize(
    ("knob", "changes"),
    [
        ({}, {}),
        ({"graphics_mib": 1024}, {"Compute": [CONTEXT_BYTES + GIB], "Graphics": [CONTEXT_BYTES + GIB]}),
        ({"both_lists": 1}, {"Graphics": [CONTEXT_BYTES]}),
        ({"mps": 1}, {"Compute": [], "MPSCompute": [CONTEXT_BYTES]}),
        ({"no_nvml_memory": 1}, {"memory": nvml.NOT_SUPPORTED}),
        ({"sms": 7}, {"sms": 7}),
        ({"mig": 1}, {"mig": 1}),
    ],
)
def test_a_knob_changes_only_its_own_part_of_the_machine(simulated, knob, changes):
    usual = {"Compute": [CONTEXT_BYTES], "Graphics": [], "MPSCompute": [], "memory": 0, "sms": 132, "mig": 0}
    assert simulated.run(describe, **knobs(**knob)) == usual | changes


def init_in_global_scope():
    return ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL).cuInit(0)


def test_init_can_call_the_public_functions(simulated, sim):
    assert simulated.run(init_in_global_scope, **knobs(reentrant_init=1)) == 0
    assert (sim.calls("cuInit"), sim.calls("cuDriverGetVersion")) == (2, 1)
