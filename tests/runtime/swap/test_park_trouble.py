"""What cannot be parked is refused beforehand, and no kill or failure loses a job."""

import contextlib
import ctypes
import fcntl
import os
import signal
import struct
from pathlib import Path

import pytest
from parked import HELD, helpers_of, load, serve_request
from support import GIB, MIB, code_of, receive
from support import cuda_types as cu
from support.simulator import knobs
from support.state_file import AFTER_VERSION, usage_of
from support.waiting import PATIENCE, eventually, until
from support.worker import Worker

DEVICE_UNAVAILABLE = 46
PTHREAD_CANCELED = -1


def allocate_managed(cuda):
    return cuda.get("cuMemAllocManaged", MIB, 1)


def export_by_ipc(cuda):
    return cuda.ipc_export(cuda.model)


def export_as_descriptor(cuda):
    cuda.get("cuMemExportToShareableHandle", cuda.create(2 * MIB, shareable=True), cu.HANDLE_FD, 0)


def export_as_dma_buf(cuda):
    cuda.get("cuMemGetHandleForAddressRange", cuda.model, 2 * MIB, 1, 0)


def resolve_the_allocator(cuda):
    cuda.resolve("cuMemAlloc")


def nothing(_):
    pass


@pytest.mark.parametrize(
    ("action", "env", "cause"),
    [
        (allocate_managed, {}, "managed memory"),
        (export_by_ipc, {}, "(IPC)"),
        (export_as_descriptor, {}, "(IPC)"),
        (export_as_dma_buf, {}, "(IPC)"),
        (nothing, knobs(mps=1), "a client of MPS"),
        (nothing, knobs(no_nvml_memory=1), "NVML does not tell"),
        (resolve_the_allocator, knobs(private_allocator=1), "whose calls Aliquot cannot see"),
        (nothing, {"CUDA_INJECTION64_PATH": "/dev/null"}, "under a profiler"),
    ],
)
def test_one_process_that_cannot_be_parked_leaves_the_whole_share_alone(machine, action, env, cause):
    harmless, worker = machine.model(), machine.model(env=env)
    worker.run(action)
    message = machine.is_refused("park job")
    assert f"process {worker.pid} cannot be parked" in message and cause in message
    assert machine.sim.calls("cuCheckpointProcessLock") == 0
    assert worker.run(serve_request) and harmless.run(serve_request)


def test_an_importer_is_refused_too(machine):
    owner, importer = machine.model("owner"), machine.model()
    importer.ipc_open(owner.run(export_by_ipc))
    assert "(IPC)" in machine.is_refused("park job")


def test_an_old_driver_is_named(machine):
    prefix = [machine.aliquot, "run", "--name", "job", "--"]
    Worker(machine.jobs, prefix, {"ALIQUOT_DRIVER_DIR": machine.sim.folder("older")})
    assert "the driver is too old" in machine.is_refused("park job")


def test_a_missing_program_is_named(machine):
    Worker(machine.jobs, machine.words("run --name job -- env ALIQUOT_PROGRAM=/gone"))
    assert "cannot run /gone" in machine.is_refused("park job")


def test_more_than_the_host_has_is_refused(machine):
    with open("/proc/meminfo") as meminfo:
        host = int(meminfo.readline().split()[1]) << 10
    if host > 75 * GIB:
        pytest.skip("this machine has as much memory as a simulated GPU")
    machine.worker().alloc(host)
    assert "of host memory, and the " in machine.is_refused("park job")


def test_a_process_that_could_never_be_sure_of_room_is_refused(machine):
    worker = machine.worker()
    worker.alloc(worker.free_bytes() - 20 * MIB)
    assert "nearly all of the GPU" in machine.is_refused("park job")


def test_a_refusal_to_park_by_itself_is_logged_and_shown(machine):
    worker = machine.model()
    pointer = worker.run(allocate_managed)
    machine.does("set job --park-after 100ms")
    assert eventually(lambda: "managed memory" in (machine.share()["parking_error"] or ""))
    assert "managed memory" in machine.does("ps")
    assert eventually(lambda: "is idle but cannot be parked: it holds managed memory" in worker.job.stderr)
    assert worker.job.stderr.count("\n") == 1
    worker.free(pointer)
    assert machine.comes_to("parked") and eventually(lambda: machine.share()["parking_error"] is None)


def test_a_process_without_a_parking_thread_causes_a_refusal(machine, state_dir):
    machine.model()
    # Imitate such a process: lock the second slot, and fill its entry in the first account.
    with open(state_dir / f"user-{os.geteuid()}" / "job" / "state", "r+b", buffering=0) as state:
        fcntl.fcntl(state, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 1, 1, 0))
        os.pwrite(state.fileno(), struct.pack("I", 2), AFTER_VERSION)
        os.pwrite(state.fileno(), struct.pack("q", HELD), usage_of(1))
        assert "could not start the thread that parks it" in machine.is_refused("park job")
    machine.does("park job")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("park nothing", "there is no share 'nothing'"),
        (
            "run --park-after 5 -- true",
            "--park-after: '5' is not a valid time: write one number and its unit",
        ),
        ("create job --park-after 0s", "under 100ms"),
    ],
)
def test_bad_input_is_named(machine, command, cause):
    assert cause in machine.is_refused(command)


def test_a_bad_timeout_is_named_and_an_empty_share_is_only_a_warning(machine):
    assert "ALIQUOT_WAKE_TIMEOUT: 'soon'" in machine.is_refused(
        "run -- true", env={"ALIQUOT_WAKE_TIMEOUT": "soon"}
    )
    machine.does("create job")
    ended = machine.tries("park job")
    assert ended.returncode == 0 and "holds no GPU memory" in ended.stderr


@pytest.mark.parametrize("function", ["cuCheckpointProcessLock", "cuCheckpointProcessCheckpoint"])
def test_a_failure_of_the_driver_leaves_the_job_running(machine, function):
    worker = machine.model(env=knobs(fail=f"{function}:801"))
    assert f"{function} failed with error 801" in machine.is_refused("park job")
    assert machine.sim.held() == HELD and worker.run(serve_request)


def test_a_failed_restore_fails_calls_and_crashes_nothing(machine):
    worker = machine.model(env=knobs(fail="cuCheckpointProcessRestore:304@1"))
    machine.does("park job")
    assert code_of(worker.run, serve_request) == DEVICE_UNAVAILABLE
    assert "cuCheckpointProcessRestore failed with error 304" in worker.job.stderr
    machine.does("resume job")
    assert worker.run(serve_request)


def test_a_helper_that_cannot_start_cuda_is_replaced(machine):
    worker = machine.model(env=knobs(fail="cuCheckpointProcessRestore:3"))
    machine.does("park job")
    assert code_of(worker.run, serve_request) == DEVICE_UNAVAILABLE
    assert "could not start CUDA 5 times" in worker.job.stderr
    assert machine.is_parked(worker) and eventually(lambda: helpers_of(worker) == [])
    worker.job.kill()


def cancel_a_thread_in(_, function):
    libc, thread, result = ctypes.CDLL(None), ctypes.c_ulong(), ctypes.c_long()
    body = getattr(ctypes.CDLL("libcuda.so.1"), function)
    libc.pthread_create(ctypes.byref(thread), None, body, ctypes.byref(result))
    receive()
    libc.pthread_cancel(thread)
    libc.pthread_join(thread, ctypes.byref(result))
    return result.value


@pytest.mark.parametrize("command", ["run", "trace -o /dev/null"], ids=["plain", "traced"])
def test_a_thread_that_is_cancelled_in_the_driver_ends_and_leaves_the_gate(machine, command):
    worker = machine.model(env=knobs(block="cuDriverGetVersion"), command=command)
    worker.begin(cancel_a_thread_in, "cuDriverGetVersion")
    until(lambda: machine.sim.calls("cuDriverGetVersion"))
    worker.job.send()
    assert worker.answer() == PTHREAD_CANCELED
    machine.does("park job")
    assert machine.is_parked(worker) and worker.run(serve_request)


def kill_helper(worker, number=signal.SIGKILL):
    helpers = helpers_of(worker)
    assert helpers
    for helper in helpers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(helper, number)


STEPS = [f"cuCheckpointProcess{step}" for step in ("Lock", "Checkpoint", "Restore", "Unlock")]


@pytest.mark.parametrize(
    ("function", "env"),
    [
        *((function, knobs(block=function)) for function in STEPS),
        # With the last step held, the helper is still there however late the kill comes.
        *((function, knobs(checkpoint_ms=300, block=STEPS[3])) for function in STEPS[1:3]),
    ],
    ids=[
        "before-lock",
        "before-checkpoint",
        "before-restore",
        "before-unlock",
        "mid-checkpoint",
        "mid-restore",
    ],
)
@pytest.mark.parametrize("kills_command", [False, True], ids=["helper", "helper-and-command"])
def test_a_kill_at_any_step_leaves_the_job_resumable(machine, function, env, kills_command):
    worker = machine.model(env=env)
    is_waking = function in STEPS[2:]
    if is_waking:
        machine.does("park job")
    command = machine.start("resume job" if is_waking else "park job")
    assert eventually(lambda: machine.sim.calls(function) > 0)
    if kills_command:
        command.kill()
    kill_helper(worker)
    machine.sim.unblock()
    status = command.wait(PATIENCE)
    assert kills_command or (status, machine.is_parked(worker)) == (0, not is_waking)
    assert worker.run(serve_request)
    assert machine.sim.held() == HELD and worker.job.stderr == ""


@pytest.mark.parametrize("function", STEPS)
def test_a_helper_that_is_stopped_at_any_step_is_continued(machine, function):
    worker = machine.model(env=knobs(block=function))
    is_waking = function in STEPS[2:]
    if is_waking:
        machine.does("park job")
    command = machine.start("resume job" if is_waking else "park job")
    until(lambda: machine.sim.calls(function))
    kill_helper(worker, signal.SIGSTOP)
    machine.sim.unblock()
    assert (command.wait(PATIENCE), machine.is_parked(worker)) == (0, not is_waking)
    assert worker.run(serve_request)


@pytest.mark.parametrize("waker", ["call", "resume"])
def test_a_job_wakes_although_its_helper_was_killed(machine, waker):
    worker = machine.model()
    machine.does("park job")
    kill_helper(worker)
    if waker == "resume":
        machine.does("resume job")
        assert not machine.is_parked(worker)
    assert worker.run(serve_request)


def sockets(_):
    return [int(path.name) for path in Path("/proc/self/fd").iterdir() if path.is_socket()]


def put_stdout_at(_, descriptor):
    os.dup2(1, descriptor)


def test_a_program_may_close_the_socket_of_its_helper_and_reuse_the_number(machine):
    worker = machine.model()
    before = worker.run(sockets)
    machine.does("park job")
    (new,) = set(worker.run(sockets)) - set(before)
    worker.run(put_stdout_at, new)
    assert worker.run(serve_request) and worker.job.stdout == ""
    assert os.path.samefile(f"/proc/{worker.pid}/fd/{new}", f"/proc/{worker.pid}/fd/1")


def test_a_killed_job_leaves_no_helper_and_no_status_flag(machine):
    machine.does("create job")
    worker = machine.model()
    machine.does("park job")
    worker.job.kill()
    assert eventually(lambda: helpers_of(worker) == [])
    assert machine.worker().run(load)
    use = machine.share()["gpus"][0]
    assert (use["memory_used_bytes"], use["memory_parked_bytes"]) == (HELD, 0)
