#!/usr/bin/env python3
"""Measures the speed of ResNet-50 training, bare and under `aliquot profile`. Needs a GPU and torchvision.

Usage: profile_cost.py PATH/TO/aliquot [BATCH...]

Both jobs stay alive and train in turns, so that a drift in the machine's speed affects them alike.
"""

import contextlib
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
STEPS = 20


def train() -> None:
    """For each batch size on stdin, trains with mixed precision and prints the images per second."""
    torch, models = importlib.import_module("torch"), importlib.import_module("torchvision.models")
    model = models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for batch in map(int, sys.stdin):
        images = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
        labels = torch.randint(1000, (batch,), device="cuda")
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        print(batch * STEPS / (time.perf_counter() - start), flush=True)


def speeds(jobs: list["subprocess.Popen[str]"], batch: int) -> list[float]:
    """Of jobs that train at the same time."""
    for job in jobs:
        print(batch, file=job.stdin, flush=True)
    lines = [job.stdout.readline() if job.stdout else "" for job in jobs]
    if not all(lines):
        sys.exit("a job has ended")
    return list(map(float, lines))


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with contextlib.ExitStack() as stack:
        trace = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "trace.json"
        commands = [
            [*prefix, sys.executable, __file__, "--train"]
            for prefix in ([], [sys.argv[1], "profile", "-o", str(trace), "--"])
        ]
        jobs = [
            stack.enter_context(
                subprocess.Popen(each, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            for each in commands
        ]
        for batch in map(int, sys.argv[2:] or ["256", "128", "32"]):
            speeds(jobs, batch)  # warms up
            rounds = [[speeds([job], batch)[0] for job in jobs] for _ in range(ROUNDS)]
            bare, profiled = map(statistics.median, zip(*rounds, strict=True))
            kept = [100 * under / alone for alone, under in rounds]
            print(
                f"batch {batch}: {bare:.0f} images/s bare and {profiled:.0f} profiled, which is "
                f"{100 * profiled / bare:.1f}% (rounds from {min(kept):.1f}% to {max(kept):.1f}%)",
                flush=True,
            )


if __name__ == "__main__":
    train() if sys.argv[1:] == ["--train"] else main()
