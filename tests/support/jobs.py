"""Runs a module-level function of a test module in a child process.

Arguments, results and messages are JSON. They travel over a socket, which leaves the standard streams to the
code under test.
"""

import contextlib
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .processes import is_alive, state_of

TIMEOUT = 60
CHILD = Path(__file__).with_name("child.py")
# Libraries that every job gets, after those that its test names.
PRELOADED = []


class JobFailed(AssertionError):
    pass


class Channel:
    """One JSON value a line, in both directions."""

    parent = None  # In a job, the channel to its test.

    def __init__(self, connection):
        self.connection = connection
        self.unread = b""

    def write(self, kind, value):
        self.connection.sendall(json.dumps([kind, value]).encode() + b"\n")

    def read(self, timeout=None):
        self.connection.settimeout(timeout)
        while b"\n" not in self.unread:
            if not (more := self.connection.recv(1 << 16)):
                raise EOFError
            self.unread += more
        line, self.unread = self.unread.split(b"\n", 1)
        return json.loads(line)


def send(value=None):
    """In a job: sends a message to the test."""
    Channel.parent.write("message", value)


def receive():
    """In a job: waits for a message from the test."""
    return Channel.parent.read()[1]


def barrier(value=None):
    """In a job: sends a message, then waits for the answer."""
    send(value)
    return receive()


def barrier_for_handlers():
    """Waits in short steps: Python puts off the handler of a signal that comes just before it blocks."""
    send()
    while True:
        with contextlib.suppress(TimeoutError):
            return Channel.parent.read(timeout=0.05)[1]


def release(jobs, value=None):
    """Waits until every job is at its barrier, lets them all go on, and returns what they sent."""
    arrived = [job.receive() for job in jobs]
    for job in jobs:
        job.send(value)
    return arrived


def job_environment(env):
    """For any program that will load Aliquot's libraries. `env` adds variables, or with None removes them."""
    merged = {name: str(value) for name, value in {**os.environ, **env}.items() if value is not None}
    if PRELOADED:
        merged["LD_PRELOAD"] = ":".join(filter(None, [merged.get("LD_PRELOAD"), *PRELOADED]))
    return merged


class Job:
    def __init__(self, function, arguments, prefix, env):
        self.name = function.__name__
        self._pid = None
        self._files = contextlib.ExitStack()
        self._output = [self._files.enter_context(tempfile.TemporaryFile()) for _ in range(2)]  # noqa: SIM115
        ours, theirs = socket.socketpair()
        self._channel = Channel(self._files.enter_context(ours))
        with theirs:
            self.process = subprocess.Popen(
                [*map(str, prefix), sys.executable, str(CHILD), str(theirs.fileno())],
                env=job_environment(env),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._output[0],
                stderr=self._output[1],
                start_new_session=True,
            )
            self._channel.write("call", [inspect.getfile(function), self.name, arguments])

    @property
    def pid(self):
        """The process that runs the function, which a prefix may have forked."""
        if self._pid is None:
            self._pid = self._expect("pid", TIMEOUT)
        return self._pid

    @property
    def stdout(self):
        return self._text(self._output[0])

    @property
    def stderr(self):
        return self._text(self._output[1])

    def send(self, value=None):
        self._channel.write("message", value)

    def receive(self, timeout=TIMEOUT):
        return self._expect("message", timeout)

    def result(self, timeout=TIMEOUT):
        """What the function returned, once the job has exited with status 0."""
        value = self._expect("result", timeout)
        if status := self.wait(timeout):
            self._fail(f"returned, but exited with {status}")
        return value

    def wait(self, timeout=TIMEOUT):
        """The exit status; negative for a signal."""
        return self.process.wait(timeout)

    def signal(self, number):
        os.kill(self.pid, number)

    def wait_until_stopped(self, timeout=TIMEOUT):
        deadline = time.monotonic() + timeout
        while state_of(self.pid) != "T":
            if time.monotonic() > deadline:
                self._fail(f"did not stop in {timeout} s")
            time.sleep(0.005)

    def kill(self):
        """Kills the job's process group, and returns once the function's process has closed its files."""
        # The kernel does not reuse the group's number while the group has a member.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        deadline = time.monotonic() + TIMEOUT
        while self._pid and is_alive(self._pid) and time.monotonic() < deadline:
            time.sleep(0.002)

    def close(self):
        self.kill()
        self._files.close()

    @staticmethod
    def _text(file):
        return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")

    def _fail(self, what):
        raise JobFailed(f"{self.name} {what}\nstdout: {self.stdout}\nstderr: {self.stderr}") from None

    def _expect(self, wanted, timeout):
        try:
            kind, value = self._channel.read(timeout)
        except TimeoutError:
            self._fail(f"sent no {wanted} in {timeout} s")
        except (EOFError, ConnectionResetError):
            self._fail(f"exited with {self.wait()} before sending a {wanted}")
        if kind == wanted:
            return value
        if kind == "pid":
            self._pid = value
            return self._expect(wanted, timeout)
        self._fail(f"raised:\n{value}" if kind == "error" else f"sent the {kind} {value!r}, not a {wanted}")


class Jobs(contextlib.ExitStack):
    def start(self, function, *arguments, prefix=(), env=None):
        """`prefix` goes before the Python command. `env` adds to the environment; None removes a name."""
        job = Job(function, arguments, prefix, env or {})
        self.callback(job.close)
        return job

    def run(self, function, *arguments, prefix=(), env=None, timeout=TIMEOUT):
        return self.start(function, *arguments, prefix=prefix, env=env).result(timeout)
