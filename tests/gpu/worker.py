"""A workload process that takes commands on stdin. workloads/protocol.py describes the other end."""

import contextlib
import json
import os
import queue
import shlex
import signal
import subprocess
import threading
import time
from pathlib import Path

REPLY_MARK = "@reply "
START_SECONDS = 75
COMMAND_SECONDS = 30
EXIT_SECONDS = 20


class WorkerError(AssertionError):
    pass


class Worker:
    """Starts without waiting, so that many can start side by side. Leads its own process group."""

    def __init__(self, command, env, log: Path):
        self.command = command
        self.failure = None
        self._log = log
        self._replies = queue.SimpleQueue()
        self._ready = False
        self._start_deadline = time.monotonic() + START_SECONDS
        with log.open("a") as stderr:
            self._process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        self.pid = self._process.pid
        self.environment = env
        threading.Thread(target=self._read_replies, daemon=True).start()

    def wait_until_ready(self):
        if self.failure:
            raise self.error(self.failure)
        if not self._ready:
            self.receive(self._start_deadline - time.monotonic())
            self._ready = True
        return self

    def send(self, *words):
        self.wait_until_ready()
        # receive() reports a dead process, with its exit status.
        with contextlib.suppress(BrokenPipeError):
            print(*words, file=self._process.stdin, flush=True)

    def receive(self, seconds=COMMAND_SECONDS):
        deadline = time.monotonic() + seconds
        while True:
            # Descendants can keep the pipe open, so its end does not tell that the process died.
            status = self._process.poll()
            try:
                reply = json.loads(self._replies.get(timeout=0.2))
            except queue.Empty:
                if status is not None:
                    self.failure = f"exited with status {status}"
                elif time.monotonic() > deadline:
                    self.failure = "did not answer in time"
                    self._kill()
                else:
                    continue
                raise self.error(self.failure) from None
            if "error" in reply:
                raise self.error(reply["error"])
            return reply["value"]

    def call(self, *words, seconds=COMMAND_SECONDS):
        self.send(*words)
        return self.receive(seconds)

    def ask_to_exit(self):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def stop(self, seconds=EXIT_SECONDS):
        """Returns the exit status, which is that of SIGKILL if the process had to be killed."""
        self.ask_to_exit()
        try:
            self._process.wait(max(seconds, 0))
        except subprocess.TimeoutExpired:
            self._kill()
        return self._process.returncode

    def describe(self, what):
        tail = "\n".join(self._log.read_text(errors="replace").splitlines()[-25:])[-3000:]
        return f"{what}\ncommand: {shlex.join(self.command)}\nstderr: {tail or '(empty)'}"

    def error(self, what):
        return WorkerError(self.describe(what))

    def _kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)

    def _read_replies(self):
        with self._process.stdout as lines, self._log.open("a") as log:
            for line in lines:
                _, mark, reply = line.partition(REPLY_MARK)
                if mark:
                    self._replies.put(reply)
                else:
                    print("[stdout]", line, end="", file=log, flush=True)
