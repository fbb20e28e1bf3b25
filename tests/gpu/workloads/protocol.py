"""How a workload talks to the tests.

A command is a line of words on stdin: a method's name and its arguments. Each gets one marked line of JSON on
stdout, as does the end of start-up. The mark sets replies apart from whatever libraries print. The end of
stdin ends the program.
"""

import gc
import hashlib
import json
import sys
import time
import traceback

MIB = 1 << 20
# One pass over this many floats takes well over 100 us on the fastest GPUs: much longer than any framework
# needs to launch the next, and far from the power limit.
ELEMENTS = 64 * MIB
PASSES = 60
BLOCK_BYTES = 64 * MIB


def serve(make_workload):
    workload = make_workload()
    _reply(value="ready")
    for line in sys.stdin:
        name, *words = line.split()
        try:
            _reply(value=getattr(workload, name)(*map(_parse, words)))
        except Exception:
            _reply(error=traceback.format_exc())
    if hasattr(workload, "close"):
        workload.close()


def _reply(**reply):
    sys.stdout.write(f"@reply {json.dumps(reply)}\n")
    sys.stdout.flush()


def _parse(word):
    try:
        return json.loads(word)
    except ValueError:
        return word


def fingerprint(*arrays):
    """A digest of NumPy arrays, which must show that something was computed."""
    digest = hashlib.sha256()
    for array in arrays:
        if not array.min() < array.max():
            raise ValueError(f"the result is constant or not a number: {array}")
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


class Load:
    def step(self):
        """Does a fixed amount of GPU work and waits for it."""
        raise NotImplementedError

    def run(self, seconds):
        """Returns when it began and when each step ended."""
        moments = [time.monotonic()]
        while moments[-1] < moments[0] + seconds:
            self.step()
            moments.append(time.monotonic())
        return moments


class Framework(Load):
    out_of_memory: type[Exception]

    def __init__(self):
        self._blocks = []

    def compute(self):
        """Returns a digest of results that are the same on every call."""
        raise NotImplementedError

    def take_block(self):
        """Returns an array of BLOCK_BYTES on the GPU."""
        raise NotImplementedError

    def empty_cache(self):
        """Hands freed memory back to the driver, in frameworks that can."""

    def digest(self):
        # Also compiles and loads whatever the timed steps will need.
        self.step()
        return self.compute()

    def fill(self, most_mib):
        """Takes memory and keeps it. Returns the refusal, or None if there was none."""
        try:
            for _ in range(most_mib * MIB // BLOCK_BYTES):
                self._blocks.append(self.take_block())
        except self.out_of_memory as error:
            return f"{type(error).__name__}: {error}"
        return None

    def release(self):
        self._blocks.clear()
        gc.collect()
        self.empty_cache()
