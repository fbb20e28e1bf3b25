"""A pause stops running work, and nothing leaves it stopped for good."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import Cuda, barrier
from support.command import output, run
from support.routes import green_context
from support.simulator import NO_PAUSE, knobs
from support.waiting import eventually
from support.worker import Worker

A_MINUTE = 60_000_000


@pytest.fixture
def command(aliquot):
    return lambda *words: output(aliquot, "--simulate", *words)


@pytest.fixture
def worker(jobs, share):
    return Worker(jobs, share("--name", "job"))


def moves(sim, gpu=0):
    before = sim.busy(gpu=gpu)
    time.sleep(0.1)
    return sim.busy(gpu=gpu) > before


def control_of(command):
    return json.loads(command("ps", "--json"))["shares"][0]["gpus"][0]["processes"][0]["compute_control"]


def start_endless(cuda, where):
    if where == "created":
        cuda.get("cuCtxCreate_v2", 0, 0)
    elif where == "green":
        cuda.cuCtxSetCurrent(cuda.get("cuCtxFromGreenCtx", green_context(cuda)))
    elif where == "second GPU":
        cuda.use(1)
    cuda.launch(cuda.function(), A_MINUTE, stream=cuda.stream())


def test_a_pause_stops_the_kernels_of_every_context_and_gpu(worker, sim, command):
    for where in ("primary", "green", "created", "second GPU"):
        worker.run(start_endless, where)
    for _ in range(2):
        assert moves(sim, 0) and moves(sim, 1)
        command("pause", "job")
        assert eventually(lambda: not moves(sim, 0) and not moves(sim, 1))
        command("resume", "job")
        assert eventually(lambda: moves(sim, 0) and moves(sim, 1))


def test_a_context_that_is_made_during_a_pause_is_paused_too(worker, sim, command):
    worker.run(start_endless, "primary")
    command("pause", "job")
    assert eventually(lambda: not moves(sim))
    worker.run(start_endless, "created")
    assert eventually(lambda: not moves(sim))


def test_the_first_launch_of_a_paused_share_does_not_run(worker, sim, command):
    command("pause", "job")
    time.sleep(0.05)
    worker.run(start_endless, "primary")
    assert not moves(sim) and sim.busy() == 0


def exit_with_work_left():
    cuda = Cuda.start()
    cuda.launch(cuda.function(), A_MINUTE)
    barrier()


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_paused_job_can_end(jobs, share, sim, command, ending):
    job = jobs.start(exit_with_work_left, prefix=share("--name", "job"))
    job.receive()
    command("pause", "job")
    assert eventually(lambda: not moves(sim))
    job.send() if ending == "exit" else job.signal(signal.SIGTERM)
    assert job.wait() == (0 if ending == "exit" else -signal.SIGTERM)


def fork_and_exec(_):
    if (child := os.fork()) == 0:
        os.execv(sys.executable, [sys.executable, "-S", "-c", ""])
    first = os.waitpid(child, 0)[1]
    if (child := os.fork()) == 0:
        Cuda("libc.so.6").raw("exit", 0)  # with the exit handlers
    return first, os.waitpid(child, 0)[1]


def test_a_child_that_ends_does_not_resume_its_parent(worker, sim, command):
    worker.run(start_endless, "primary")
    command("pause", "job")
    assert eventually(lambda: not moves(sim))
    assert worker.run(fork_and_exec) == [0, 0]
    assert not moves(sim)
    command("resume", "job")
    assert eventually(lambda: moves(sim))


def test_a_process_that_was_stopped_while_paused_goes_on_when_it_is_continued(worker, sim, command):
    worker.run(start_endless, "primary")
    command("pause", "job")
    assert eventually(lambda: not moves(sim))
    worker.job.signal(signal.SIGSTOP)
    worker.job.wait_until_stopped()
    command("resume", "job")
    worker.job.signal(signal.SIGCONT)
    assert eventually(lambda: moves(sim))


def test_a_pause_names_a_stopped_process_whose_work_runs_on(worker, sim, aliquot, command):
    worker.run(start_endless, "primary")
    worker.job.signal(signal.SIGSTOP)
    worker.job.wait_until_stopped()
    paused = run(aliquot, "--simulate", "pause", "job")
    assert paused.returncode == 0 and f"kill -CONT {worker.pid}" in paused.stderr
    worker.job.signal(signal.SIGCONT)
    assert eventually(lambda: not moves(sim))
    command("pause", "job")  # with nothing on stderr


def work_for(cuda, milliseconds):
    cuda.launch(cuda.function(), 1000 * milliseconds)
    cuda.cuCtxSynchronize()


def test_a_paused_share_is_parked_with_its_work_done_and_is_paused_again_when_it_wakes(
    jobs, share, sim, command
):
    worker = Worker(jobs, share("--name", "job", "--compute", 50), knobs(reentrant_init=1, checkpoint_ms=10))
    command("pause", "job")
    worker.launch(worker.function(), 50_000)
    command("park", "job")
    assert sim.held() == 0
    command("resume", "job")
    before = sim.calls("kernelDisableChannels")
    worker.run(work_for, 100)
    assert sim.calls("kernelDisableChannels") > before
    assert worker.job.stderr == ""


def test_work_that_parking_waits_for_keeps_to_its_ceiling(jobs, share, sim, aliquot):
    worker = Worker(jobs, share("--name", "job", "--compute", 5))
    worker.run(start_endless, "primary")
    with subprocess.Popen([aliquot, "--simulate", "park", "job"]) as parking:
        time.sleep(1.2)
        before = sim.calls("kernelDisableChannels")
        assert eventually(lambda: sim.calls("kernelDisableChannels") > before + 4)
        assert parking.poll() is None
        parking.terminate()


def test_a_resume_that_fails_is_tried_again(jobs, share, sim):
    # The first request only asks whether the driver takes it, and the second pauses.
    worker = Worker(jobs, share("--compute", 50), knobs(fail=f"{NO_PAUSE}@3"))
    worker.run(work_for, 100)
    assert sim.calls("kernelDisableChannels") > 3


def fail_from_now(_):
    os.environ["ALIQUOT_SIM_FAIL"] = NO_PAUSE


def test_a_driver_that_begins_to_refuse_has_launches_held_instead(jobs, share, command):
    worker = Worker(jobs, share("--compute", 50), knobs(fail=""))
    assert control_of(command) == "preempt"
    worker.run(fail_from_now)
    worker.run(work_for, 100)
    assert control_of(command) == "hold-launches"
    assert "its kernels cannot be pre-empted" in command("ps")


def test_a_client_of_mps_never_asks_to_pause(jobs, share, sim, command):
    worker = Worker(jobs, share("--concurrent", "--compute", 50))
    for _ in range(3):
        worker.run(work_for, 30)
    assert control_of(command) == "hold-launches"
    assert sim.calls("kernelDisableChannels") == 0
    worker.exit()


def draw(path):
    Cuda(path).simulatorTakeGraphicsMemory(0, 1 << 21)
    barrier()


def test_a_process_whose_time_cannot_be_limited_says_so_once_and_ps_shows_it(jobs, share, sim, command):
    job = jobs.start(
        draw, str(sim.folder() / "libcuda.so.1"), prefix=share("--compute", 50), env=knobs(fail=NO_PAUSE)
    )
    job.receive()
    assert job.stderr.count("its GPU time is not") == 1
    assert control_of(command) == "none"
    assert f"PID {job.pid} on GPU 0: its GPU time is not limited" in command("ps")
