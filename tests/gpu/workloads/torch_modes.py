"""PyTorch's ways of running and allocating in one process. Usage: torch_modes.py MODE"""

import sys
import time

import torch
from protocol import ELEMENTS, PASSES, serve
from torch.profiler import ProfilerActivity, profile
from torch_base import Torch, add_repeatedly, digest_of, random_tensor, train


class Eager(Torch):
    def compute(self):
        torch.backends.cudnn.deterministic = True
        torch.manual_seed(0)
        layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(8 * 36, 4)]
        return train(torch.nn.Sequential(*layers).cuda(), random_tensor(4, 16, 3, 8, 8))


class Graphs(Torch):
    def __init__(self):
        super().__init__()
        add_repeatedly(self.data, 1)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            add_repeatedly(self.data)

    def submit(self):
        self.graph.replay()

    def compute(self):
        state, weights = random_tensor(64, 64), random_tensor(64, 64) / 8
        # cuBLAS cannot start during a capture.
        torch.tanh(state @ weights)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            state.copy_(torch.tanh(state @ weights))
        for _ in range(5):
            graph.replay()
        return digest_of(state)


class Compiled(Torch):
    def __init__(self):
        super().__init__()
        # Without a reduction, the result is the same whichever block size the autotuner picks.
        self.function = torch.compile(lambda values: torch.relu(values) * 0.5 + 1, fullgraph=True)

    def submit(self):
        for _ in range(PASSES):
            self.data = self.function(self.data)

    def compute(self):
        torch.manual_seed(0)
        return digest_of(self.function(torch.randn(ELEMENTS, device="cuda"))[::4096])


class Expandable(Torch):
    def __init__(self):
        super().__init__()
        if not any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()):
            raise RuntimeError("PYTORCH_CUDA_ALLOC_CONF did not turn expandable segments on")


class MallocAsync(Torch):
    def __init__(self):
        super().__init__()
        if torch.cuda.get_allocator_backend() != "cudaMallocAsync":
            raise RuntimeError("PYTORCH_CUDA_ALLOC_CONF did not select cudaMallocAsync")


class Profiled(Torch):
    def compute(self):
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
            # The profiler drops kernels whose GPU timestamps seem to lie outside its window.
            time.sleep(0.1)
            self.step()
            result = super().compute()
            time.sleep(0.1)
        on_gpu = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        kernels = sum("elementwise" in event.name for event in on_gpu)
        if kernels < PASSES:
            raise RuntimeError(f"the profiler saw {kernels} element-wise kernels of at least {PASSES}")
        return f"{result} with {kernels} element-wise kernels"

    def run(self, seconds):
        with profile(activities=[ProfilerActivity.CUDA]):
            return super().run(seconds)


MODES = {
    "eager": Eager,
    "graphs": Graphs,
    "compiled": Compiled,
    "expandable": Expandable,
    "malloc_async": MallocAsync,
    "profiled": Profiled,
}

if __name__ == "__main__":
    serve(MODES[sys.argv[1]])
