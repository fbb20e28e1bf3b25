"""The kinds of work. A step is about 20 ms of kernels and a synchronise, and a request is 5 ms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Load:
    kernel_microseconds: int
    # Kernels fill the GPU, since some launchers take the size of a grid for its cost.
    blocks_of_multiprocessor: int
    kernels_of_step: int
    kernels_of_graph: int = 0
    pause_seconds: float = 0


LOADS = {
    "long": Load(1000, 8, 20),
    "medium": Load(100, 8, 200),
    "short": Load(25, 1, 800),
    "graph": Load(25, 1, 800, kernels_of_graph=100),
    "requests": Load(25, 1, 200, pause_seconds=0.02),
}
