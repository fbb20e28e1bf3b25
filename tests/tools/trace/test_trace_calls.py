"""Which calls the log has, and what the flags make of it."""

import ctypes
import json
import os
import re
import threading
import time

import pytest
from support import GIB, MIB, Cuda, Nvml, code_of, command, ptx
from support import cuda_types as cu
from support.builds import SHARED, compile_c
from support.simulator import NO_PAUSE, UUIDS, knobs

START = ["cuInit", "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent"]
MANGLED = "_ZN4demo5scaleIfEEvPT_i"
DEMANGLED = "void demo::scale<float>(float*, int)"
# The reader asks this of each ring before it looks at it.
SLOW_LOCK_TESTS = """
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>
enum { F_OFD_GETLK = 36 };
int fcntl(int file, int command, void* argument) {
  if (command == F_OFD_GETLK) usleep(1000);
  return syscall(SYS_fcntl, file, command, argument);
}
"""


def allocate_and_fail():
    cuda = Cuda.start()
    pointer = cuda.alloc(MIB)
    Nvml.start().uuid()
    cuda.raw("cuMemFree_v2", 1)
    cuda.free(pointer)
    return os.getpid(), threading.get_native_id(), pointer


def alternate(rounds):
    cuda, nvml = Cuda.start(), Nvml.start()
    for _ in range(rounds):
        cuda.raw("cuCtxSetCurrent", None)
        nvml.raw("nvmlDeviceGetCount_v2", None)


def test_a_threads_calls_of_the_two_libraries_keep_their_order(trace, tmp_path):
    trace.run(alternate, 5000, env={"LD_PRELOAD": compile_c(tmp_path / "slow.so", SLOW_LOCK_TESTS, *SHARED)})
    names = trace.names()[-10_000:]
    assert (set(names[::2]), set(names[1::2])) == ({"cuCtxSetCurrent"}, {"nvmlDeviceGetCount_v2"})


def test_the_log_has_the_programs_calls_in_order_and_none_of_aliquots_own(trace):
    before = time.time()
    pid, thread, pointer = trace.run(allocate_and_fail, flags=["--memory", "1GiB", "--compute", "50"])
    nvml = ["nvmlInit_v2", "nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetUUID"]
    assert trace.names() == [*START, "cuMemAlloc_v2", *nvml, "cuMemFree_v2", "cuMemFree_v2"]
    call = trace.call("cuMemAlloc_v2")
    assert before < call.pop("time") < time.time()
    assert call.pop("duration_ns") > 0
    assert call["arguments"].pop("dptr").startswith("0x")
    assert call == {
        "pid": pid,
        "tid": thread,
        "function": "cuMemAlloc_v2",
        "arguments": {"bytesize": MIB},
        "state": "returned",
        "result": "CUDA_SUCCESS",
        "outputs": {"dptr": hex(pointer)},
        "held_ns": 0,
        "refused": False,
    }
    assert trace.call("nvmlDeviceGetUUID")["outputs"] == {"uuid": UUIDS[0]}


def test_text_goes_to_stderr_unless_a_file_is_named(jobs, aliquot):
    job = jobs.start(allocate_and_fail, prefix=[aliquot, "trace", "--simulate", "--"])
    pid, thread, pointer = job.result()
    line = (
        rf"\d\d:\d\d:\d\d\.\d{{6}} {pid}/{thread} cuMemAlloc_v2\(dptr=0x\w+, bytesize=1048576\)"
        rf" = CUDA_SUCCESS, \*dptr={pointer:#x} <\d+\.\d{{9}}>"
    )
    assert re.fullmatch(line, job.stderr.splitlines()[3])
    assert " cuMemFree_v2(dptr=0x1) = CUDA_ERROR_INVALID_VALUE <" in job.stderr
    assert job.stdout == ""


def start():
    Cuda.start()


def test_a_calls_duration_is_the_time_that_it_took(trace):
    trace.run(start, env=knobs(delay="cuCtxSetCurrent:50"))
    assert 50e6 <= trace.call("cuCtxSetCurrent")["duration_ns"] < 30e9


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--only", "cuMemAlloc,nvmlInit*"], ["cuMemAlloc_v2", "nvmlInit_v2"]),
        (["--only", "cuMem*", "--only", "cuInit", "--skip", "*Free_v2"], ["cuInit", "cuMemAlloc_v2"]),
        (["--errors"], ["cuMemFree_v2"]),
    ],
)
def test_patterns_and_errors_select_calls(trace, flags, expected):
    trace.run(allocate_and_fail, flags=flags)
    assert trace.names() == expected


def test_a_summary_counts_calls_errors_and_time(trace):
    slow = knobs(delay="cuMemFree_v2:100")
    trace.run(allocate_and_fail, flags=["--summary", "--only", "cuMem*"], env=slow)
    free, allocate = trace.calls()
    assert free.pop("duration_ns") >= 200e6
    counts = {"calls": 2, "errors": 1, "refused": 0, "never_returned": 0, "held_ns": 0}
    assert (free, allocate["calls"]) == ({"function": "cuMemFree_v2", **counts}, 1)

    trace.run(allocate_and_fail, flags=["--summary"], form="text")
    rows = {line.split()[-1]: line.split()[3:-1] for line in trace.lines()}
    assert (rows["cuMemFree_v2"], rows["total"]) == (["2", "1"], ["9", "1"])


def meet_the_limits():
    cuda, nvml = Cuda.start(), Nvml.start()
    busy = cuda.function()
    for _ in range(6):
        cuda.launch(busy, 50_000)  # Long, so that a slow host does not keep it under the ceiling.
        cuda.cuCtxSynchronize()
    nvml.raw("nvmlDeviceSetPersistenceMode", nvml.device(), 1)
    nvml.raw("nvmlDeviceGetComputeRunningProcesses_v3", nvml.device(), ctypes.byref(ctypes.c_uint(0)), None)
    return code_of(cuda.alloc, 2 * GIB), code_of(cuda.alloc, MIB)


def test_aliquots_refusals_and_waits_are_marked_and_the_drivers_are_not(trace):
    options = {
        "flags": ["--memory", "1GiB", "--compute", "25"],
        "env": knobs(fail=f"cuMemAlloc_v2:2@2,{NO_PAUSE}"),
    }
    assert trace.run(meet_the_limits, **options) == [cu.OUT_OF_MEMORY] * 2
    failures = [(call["result"], call["refused"]) for call in trace.calls() if "ERROR" in call["result"]]
    assert failures == [
        ("NVML_ERROR_NO_PERMISSION", True),
        ("NVML_ERROR_INSUFFICIENT_SIZE", False),
        ("CUDA_ERROR_OUT_OF_MEMORY", True),
        ("CUDA_ERROR_OUT_OF_MEMORY", False),
    ]
    held = [call for call in trace.calls() if call["held_ns"]]
    assert {call["function"] for call in held} == {"cuLaunchKernel"}
    assert all(call["held_ns"] <= call["duration_ns"] for call in held)

    trace.run(meet_the_limits, form="text", **options)
    assert sum(line.endswith("> [refused by Aliquot]") for line in trace.lines()) == 2
    assert any(re.search(r"> \[held by Aliquot for \d\.\d{9}\]$", line) for line in trace.lines())


def call_through_addresses():
    cuda = Cuda.start()
    codes = [cuda.raw(cuda.resolve("cuMemAlloc"), ctypes.byref(ctypes.c_uint64()), 2 * GIB)]
    codes.append(cuda.raw(cuda.resolve("cuStreamQuery", per_thread=True), 0))
    total = ctypes.c_double()
    for target in ("cuFutureSum", cuda.resolve("cuFutureSum")):
        numbers = [1 << bit for bit in range(8)]
        cuda.call(target, *numbers, ctypes.c_double(0.5), ctypes.c_double(total.value), ctypes.byref(total))
    return codes, total.value


def test_addresses_from_the_driver_and_functions_newer_than_the_headers_are_traced(jobs, trace, sim):
    prefix = [word for word in trace.prefix("--memory", "1GiB") if word != "--simulate"]
    env = {"ALIQUOT_DRIVER_DIR": sim.folder("newer")}
    assert jobs.run(call_through_addresses, prefix=prefix, env=env) == [[cu.OUT_OF_MEMORY, 0], 511]
    called = [name for name in trace.names() if name != "cuGetProcAddress_v2"]
    assert called == [*START, "cuMemAlloc_v2", "cuStreamQuery_ptsz", "cuFutureSum", "cuFutureSum"]
    assert trace.calls("cuFutureSum")[0]["arguments"] is None


def ask_for_a_table():
    return Cuda().get("cuGetExportTable", b"simulated tools\0")


def table_and_the_drivers_own(path):
    return ask_for_a_table(), Cuda(path).get("cuGetExportTable", b"simulated tools\0")


def test_an_export_table_is_logged_by_uuid_and_left_alone(trace, sim):
    given, real = trace.run(table_and_the_drivers_own, str(sim.folder() / "libcuda.so.1"))
    call = trace.call("cuGetExportTable")
    assert call["arguments"]["pExportTableId"] == "73696d75-6c61-7465-6420-746f6f6c7300"
    assert (given, call["outputs"]) == (real, {"ppExportTable": hex(real)})


def launch_by_every_kind_of_handle():
    cuda = Cuda.start()

    def image(name):
        return f"{ptx.HEADER}.visible .entry {name}() {{ ret; }}"

    kernel = cuda.get("cuLibraryGetKernel", cuda.library(image("f")), "f")
    listed = (ctypes.c_uint64 * 4)(7, 7, 7, 7)
    cuda.cuModuleEnumerateFunctions(listed, 4, cuda.module(image("listed")))
    for handle in (cuda.function(MANGLED, image(MANGLED)), kernel, cuda.get("cuKernelGetFunction", kernel)):
        cuda.launch(handle)
    cuda.launch(listed[0])
    code_of(cuda.launch, 8)


def test_kernels_are_shown_by_their_demangled_names(trace):
    trace.run(launch_by_every_kind_of_handle)
    names = [call["arguments"]["f"]["name"] for call in trace.calls("cuLaunchKernel")]
    assert names == [DEMANGLED, "f", "f", "listed", None]
    assert [each["name"] for each in trace.call("cuModuleEnumerateFunctions")["outputs"]["functions"]] == [
        "listed"
    ]


def errno_after_first_calls():
    driver, found = ctypes.CDLL("libcuda.so.1", use_errno=True), []
    driver.cuDriverGetVersion(ctypes.byref(ctypes.c_int()))
    for identity in (bytes(16), None):
        ctypes.set_errno(77)
        driver.cuGetExportTable(ctypes.byref(ctypes.c_void_p()), identity)
        found.append(ctypes.get_errno())
    return found


def test_errno_is_left_alone(trace):
    assert trace.run(errno_after_first_calls) == [77, 77]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--format", "xml"], "'xml' is neither text nor json"),
        (["--only", ","], "--only: the value is empty"),
        (["-o", "/dev/null/log"], "cannot write the trace to /dev/null/log: Not a directory"),
        (["--dump-modules", "/dev/null"], "--dump-modules: cannot create /dev/null"),
    ],
)
def test_bad_flags_are_refused_before_the_job_starts(aliquot, flags, cause):
    assert cause in command.refusal([aliquot, "trace", "--simulate", *flags, "--"])


def test_a_refused_command_leaves_an_earlier_log_as_it_was(trace):
    trace.path.write_text(json.dumps("earlier"))
    command.refusal(trace.prefix("--memory", "lots"))
    assert trace.path.read_text() == '"earlier"'


def test_a_pattern_that_matches_nothing_gets_a_warning_and_the_status_is_the_jobs(trace):
    ended = command.run(*trace.prefix("--only", "cudaMalloc"), "sh", "-c", "exit 3")
    assert ended.returncode == 3
    assert "--only cudaMalloc matches no function" in ended.stderr
