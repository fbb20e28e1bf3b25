#!/usr/bin/env python3
"""Measures the speed of ResNet-50 training under a launcher, against the bare driver. Needs torchvision.

Usage: resnet_speed.py LAUNCHER...        such as: resnet_speed.py aliquot trace -o calls.log --

Both copies stay alive and take turns, so that a change in the machine's speed falls on both.
"""

import importlib
import statistics
import subprocess
import sys
import time

# With the small batch the CPU cannot keep the GPU busy, so every cost of a call shows.
BATCHES = (32, 256)
STEPS = 8
ROUNDS = 9


def train_on_request() -> None:
    """For each batch size on stdin, takes some steps in mixed precision and prints the images per second."""
    torch, models = importlib.import_module("torch"), importlib.import_module("torchvision.models")
    model = models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    for batch in map(int, sys.stdin):
        images = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
        labels = torch.randint(1000, (batch,), device="cuda")
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            optimiser.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimiser.step()
        torch.cuda.synchronize()
        print(STEPS * batch / (time.perf_counter() - start), flush=True)


def start(launcher: list[str]) -> subprocess.Popen[str]:
    command = [*launcher, sys.executable, __file__, "--train"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def images_per_second(jobs: list[subprocess.Popen[str]], batch: int) -> list[float]:
    for job in jobs:
        print(batch, file=job.stdin, flush=True)
    return [float(job.stdout.readline()) for job in jobs if job.stdout]


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--train":
        return train_on_request()
    with start([]) as bare, start(sys.argv[1:]) as launched:
        for batch in BATCHES:
            images_per_second([bare, launched], batch)  # to warm up
            rounds = [[images_per_second([job], batch)[0] for job in (bare, launched)] for _ in range(ROUNDS)]
            alone, under = (statistics.median(speeds) for speeds in zip(*rounds, strict=True))
            print(
                f"batch {batch}: {under:.0f} images a second, {100 * under / alone:.1f}% of {alone:.0f} bare"
            )


if __name__ == "__main__":
    main()
