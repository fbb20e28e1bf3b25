"""A few steps of work between two moments. Usage: profiled_steps.py torch|torch_profiler|jax

Prints a digest of the results, the moments, and under torch.profiler what that saw.
"""

import contextlib
import json
import sys
import tempfile
import time

from protocol import fingerprint


@contextlib.contextmanager
def window(report):
    """The pauses keep the steps' work inside, although the GPU's clock is mapped only roughly."""
    time.sleep(0.05)
    report["began_ns"] = time.monotonic_ns()
    time.sleep(0.05)
    yield
    time.sleep(0.05)
    report["ended_ns"] = time.monotonic_ns()
    time.sleep(0.05)


def train_torch(report, with_profiler):
    import torch
    from torch_base import random_tensor, train

    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    nn = torch.nn
    layers = [
        layer for _ in range(4) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU())
    ]
    model, batch = nn.Sequential(*layers).cuda(), random_tensor(64, 64, 56, 56)
    train(model, [batch] * 3)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch.mul_(0.5)
        time.sleep(0.5)  # Records are collected meanwhile, which must not spoil the capture.
        batch.add_(1)
    torch.cuda.synchronize()

    activities = [torch.profiler.ProfilerActivity.CUDA]
    profiler = torch.profiler.profile(activities=activities) if with_profiler else contextlib.nullcontext()
    with profiler, window(report):
        graph.replay()
        report["digest"] = train(model, [batch] * 20)
    if with_profiler:
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            profiler.export_chrome_trace(file.name)
            with open(file.name) as exported:
                events = json.load(exported)["traceEvents"]
        for category in ("kernel", "gpu_memcpy", "gpu_memset"):
            report[category] = [event["dur"] for event in events if event.get("cat") == category]


def train_jax(report):
    import jax
    import numpy as np

    # Small whole numbers multiply exactly, whichever algorithm the autotuner picks.
    inputs, weights = np.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype(np.float32)
    gradient = jax.grad(lambda weights: jax.nn.relu(inputs @ weights).sum())
    step = jax.jit(lambda weights: (weights - gradient(weights)) % 5 - 2)
    with window(report):
        for _ in range(20):
            weights = step(weights)
        report["digest"] = fingerprint(np.asarray(weights))


if __name__ == "__main__":
    report = {}
    if sys.argv[1] == "jax":
        train_jax(report)
    else:
        train_torch(report, sys.argv[1] == "torch_profiler")
    print(json.dumps(report))
