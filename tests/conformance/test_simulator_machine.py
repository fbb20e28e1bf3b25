"""The simulated machine: its devices, its libraries, its NVML, and its strictness."""

import ctypes
import os
import signal
import stat
import time

import pytest
from support import GIB, MIB, Cuda, Nvml, barrier, code_of, nvml, send
from support import cuda_types as cu
from support.simulator import CARD_BYTES, CONTEXT_BYTES, RESERVED_BYTES, UUIDS, knobs


def visible():
    cuda = Cuda()
    return cuda.raw("cuInit", 0) or cuda.uuids()


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        (None, UUIDS),
        ("1,0", UUIDS[::-1]),
        (UUIDS[1], UUIDS[1:]),
        (UUIDS[1][:10] + ",0", UUIDS[::-1]),
        ("0,7,1", UUIDS[:1]),
        ("", cu.NO_DEVICE),
        ("GPU-51a7", cu.NO_DEVICE),
        ("0,0", cu.INVALID_DEVICE),
    ],
)
def test_cuda_visible_devices_selects_and_orders(simulated, devices, expected):
    assert simulated.run(visible, CUDA_VISIBLE_DEVICES=devices) == expected


def test_a_missing_state_folder_is_made_for_all_users(simulated, tmp_path):
    folder = tmp_path / "new" / "state"
    assert simulated.run(visible, ALIQUOT_STATE_DIR=folder) == UUIDS
    assert stat.S_IMODE(folder.stat().st_mode) == 0o1777
    assert stat.S_IMODE((folder / ".simulated-gpus").stat().st_mode) == 0o666


def hold(size):
    cuda = Cuda.start()
    barrier(code_of(cuda.alloc, size))


def test_processes_share_one_card(simulated):
    first = simulated.start(hold, 50 * GIB)
    assert first.receive() == 0
    assert simulated.start(hold, 50 * GIB).receive() == cu.OUT_OF_MEMORY
    first.kill()
    assert simulated.start(hold, 50 * GIB).receive() == 0


def crowd(count):
    Nvml.start()
    ready, report = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            os.write(report, b"." if code_of(Cuda.start) == 0 else b"!")
            signal.pause()
    answers = b"".join(os.read(ready, 1) for _ in range(count))
    return answers.count(b"."), len(Nvml.start().processes())


def test_four_hundred_processes_forked_after_nvml_each_get_a_context(simulated):
    assert simulated.run(crowd, 400, **knobs(context_mib=2)) == [400, 400]


def leave_a_child():
    Cuda.start()
    if os.fork() == 0:
        send()
    signal.pause()


def test_a_forked_child_does_not_keep_its_dead_parents_memory(simulated, sim):
    job = simulated.start(leave_a_child)
    job.receive()
    assert sim.held() == CONTEXT_BYTES
    job.signal(signal.SIGKILL)
    job.wait()
    assert sim.held() == 0


def release_but_keep_descriptor():
    cuda = Cuda.start()
    handle = cuda.create(GIB, shareable=True)
    descriptor = cuda.get("cuMemExportToShareableHandle", handle, cu.HANDLE_FD, 0)
    cuda.cuMemRelease(handle)
    free = cuda.memory_info()[0]
    figure = Nvml.start().own_memory()
    os.close(descriptor)
    return figure, cuda.memory_info()[0] - free


def test_an_exported_descriptor_holds_memory_that_no_process_shows(simulated):
    assert simulated.run(release_but_keep_descriptor) == [CONTEXT_BYTES, GIB]


def external_memory():
    cuda = Cuda.start()
    description = cu.ExternalMemoryDesc(1, os.open(os.devnull, os.O_RDONLY), size=GIB)
    memory = cuda.get("cuImportExternalMemory", description)
    pointer = cuda.get("cuExternalMemoryGetMappedBuffer", memory, cu.ExternalBufferDesc(0, GIB))
    return Nvml.start().own_memory(), code_of(cuda.free, pointer), code_of(cuda.free, pointer)


def test_external_memory_costs_nothing_and_is_freed_once(simulated):
    assert simulated.run(external_memory) == [CONTEXT_BYTES, 0, cu.INVALID_VALUE]


def use_after_reset(kind):
    cuda = Cuda.start()
    handle = cuda.event() if kind == "Event" else cuda.stream()
    cuda.cuDevicePrimaryCtxReset_v2(0)
    assert code_of(cuda.alloc, MIB) == cu.CONTEXT_IS_DESTROYED
    assert cuda.use(0) == cuda.context
    cuda.raw(f"cu{kind}Query", handle)


@pytest.mark.parametrize("kind", ["Event", "Stream"])
def test_using_what_died_with_its_context_aborts(simulated, kind):
    job = simulated.start(use_after_reset, kind)
    assert job.wait() == -signal.SIGABRT
    assert f"{kind.lower()} was used after its context was destroyed" in job.stderr


def call_while_exiting():
    libc, cuda = ctypes.CDLL(None), Cuda()
    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: send(cuda.raw("cuCtxSynchronize")))
    libc["__cxa_atexit"](handler, None, None)
    Cuda.start()
    libc.exit(0)


def test_calls_after_the_exit_handler_are_refused(simulated):
    job = simulated.start(call_while_exiting)
    assert job.receive() == cu.DEINITIALIZED
    assert (job.wait(), job.stdout, job.stderr) == (0, "", "")


def export_sets():
    cuda, library = Cuda.start(), Nvml.start()
    cuda.launch(cuda.function(), 1)
    sums = []
    for owner, function in [(cuda, cuda.resolve("cuFutureSum")), (library, "nvmlFutureSum")]:
        if function and (isinstance(function, int) or hasattr(owner, function)):
            numbers = *range(1, 9), ctypes.c_double(0.5), ctypes.c_double(0.25)
            sums.append(owner.get(function, *numbers, ..., kind=ctypes.c_double))
    recent = [hasattr(cuda, "cuMemAllocAsync"), cuda.resolve("cuLaunchKernelEx") != 0]
    return [*recent, hasattr(library, "nvmlDeviceGetMemoryInfo_v2")], sums


@pytest.mark.parametrize(
    ("age", "recent", "sums"), [("older", False, []), (None, True, []), ("newer", True, [36.75, 36.75])]
)
def test_the_three_drivers_differ_in_their_exports(jobs, sim, age, recent, sums):
    assert jobs.run(export_sets, env=sim.env(age)) == [[recent] * 3, sums]


def nvml_views():
    library = Nvml()
    assert code_of(library.device) == nvml.UNINITIALIZED
    library.nvmlInit_v2()
    library.nvmlInit()
    library.nvmlShutdown()
    cuda = Cuda.start()
    cuda.launch(cuda.function(), 600_000_000)
    expected = [[os.getpid(), CONTEXT_BYTES]]
    assert [library.processes(version=version) for version in (1, 2, 3)] == [expected] * 3
    assert library.process_details() == expected
    assert library.processes(1) == library.processes(kind="Graphics") == []
    count = ctypes.c_uint(0)
    code = library.raw("nvmlDeviceGetComputeRunningProcesses_v3", library.device(), ctypes.byref(count), None)
    assert (code, count.value) == (nvml.INSUFFICIENT_SIZE, 1)
    assert (library.memory(1)["total"], library.memory(1, 1)["used"]) == (CARD_BYTES, RESERVED_BYTES)
    assert (
        library.raw("nvmlDeviceGetMemoryInfo_v2", library.device(), nvml.MemoryV2()) == nvml.VERSION_MISMATCH
    )
    time.sleep(0.45)
    assert (library.utilization(0), library.utilization(1)) == (100, 0)
    assert library.process_utilization() == library.process_utilization_info() == [[os.getpid(), 100]]
    nearest = [library.get("nvmlDeviceGetCpuAffinity", library.device(gpu), 1, ...) & 3 for gpu in (0, 1)]
    assert nearest == [1, 2 if os.cpu_count() > 1 else 0]


def test_nvml_reports_memory_processes_and_utilisation_in_every_version(simulated):
    simulated.run(nvml_views)


def power_limits(new):
    library = Nvml.start()
    if new:
        library.nvmlDeviceSetPowerManagementLimit(library.device(0), new)
    return [library.get("nvmlDeviceGetPowerManagementLimit", library.device(gpu), ...) for gpu in (0, 1)]


def test_an_nvml_setting_holds_for_other_processes(simulated):
    simulated.run(power_limits, 300_000)
    assert simulated.run(power_limits, None) == [300_000, 700_000]


def make_contexts_for_ever():
    cuda = Cuda.start()
    send()
    while True:
        cuda.cuCtxDestroy_v2(cuda.get("cuCtxCreate_v2", 0, 0))


def test_a_process_shows_only_whole_contexts_while_it_makes_them(simulated, sim):
    simulated.start(make_contexts_for_ever).receive()
    seen = {sim.held() for _ in range(20_000)}
    assert sim.contexts_created() > 1
    assert seen <= {CONTEXT_BYTES, 2 * CONTEXT_BYTES}
