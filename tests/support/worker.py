"""A CUDA process that a test drives one call at a time, and so can look at between calls."""

import importlib
import inspect
import sys
from pathlib import Path

from support import MIB, Cuda, DriverError, Nvml, code_of, receive, send
from support.waiting import eventually as eventually


def serve(device):
    cuda, nvml = Cuda(), None
    cuda.cuInit(0)
    if device is not None:
        cuda.context = cuda.use(device)
    send()
    while request := receive():
        target, name, arguments = request
        if target == "cuda":
            action = getattr(cuda, name)
        elif target == "nvml":
            nvml = nvml or Nvml.start()
            action = getattr(nvml, name)
        else:
            folder, module = target
            sys.path.append(folder)
            action, arguments = getattr(importlib.import_module(module), name), [cuda, *arguments]
        try:
            send({"value": action(*arguments)})
        except DriverError as error:
            send({"error": [str(error.function), error.code]})


class Remote:
    def __init__(self, job, target):
        self.job = job
        self._target = target

    def __getattr__(self, name):
        return lambda *arguments: self._ask(self._target, name, arguments)

    def _ask(self, target, name, arguments):
        self.job.send([target, name, arguments])
        return self.answer()

    def answer(self):
        reply = self.job.receive()
        if "error" in reply:
            raise DriverError(*reply["error"])
        return reply["value"]


class Worker(Remote):
    """Has the methods of `Cuda`, and those of `Nvml` under `.nvml`.

    It starts with the primary context of `device`, or with none.
    """

    def __init__(self, jobs, prefix=(), env=None, device=0):
        super().__init__(jobs.start(serve, device, prefix=prefix, env=env), "cuda")
        self.nvml = Remote(self.job, "nvml")
        self.pid = self.job.pid
        self.job.receive()

    def begin(self, function, *arguments):
        """Starts `function(cuda, *arguments)` there; `answer()` waits for it."""
        target = [str(Path(inspect.getfile(function)).parent), function.__module__]
        self.job.send([target, function.__name__, arguments])

    def run(self, function, *arguments):
        self.begin(function, *arguments)
        return self.answer()

    def free_bytes(self):
        return self.memory_info()[0]

    def room(self):
        """How much it can really allocate."""
        return self.run(room)

    def exit(self):
        self.job.send(None)
        self.job.result()


def room(cuda):
    pointers, size, total = [], 1 << 36, 0
    while size >= 2 * MIB:
        if code_of(lambda size=size: pointers.append(cuda.alloc(size))) == 0:
            total += size
        size //= 2
    for pointer in pointers:
        cuda.free(pointer)
    return total
