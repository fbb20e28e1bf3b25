"""PyTorch loads that can say, from CUPTI's kernel times, how busy they kept the GPU."""

import sys

import torch
from protocol import ELEMENTS, Load, serve
from torch_base import add_repeatedly


def passes():
    data = torch.zeros(ELEMENTS, device="cuda")
    return lambda: add_repeatedly(data)


def products():
    matrix = torch.zeros(8192, 8192, device="cuda", dtype=torch.bfloat16)
    return lambda: [matrix @ matrix for _ in range(8)]


def training():
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).cuda().bfloat16()
    batch = torch.randn(64, 512, 1024, device="cuda", dtype=torch.bfloat16)
    return lambda: model(batch).float().square().mean().backward()


def decoding():
    """Bound by its launches."""
    model = torch.nn.Sequential(*[torch.nn.TransformerEncoderLayer(768, 12, 3072)] * 12).cuda().eval().half()
    token = torch.randn(1, 1, 768, device="cuda").half()
    return torch.inference_mode()(lambda: model(token))


def tiny_kernels():
    """Bound by its launches, with kernels of about a microsecond."""
    data = torch.zeros(1, device="cuda")
    return lambda: add_repeatedly(data, 200)


class Profiled(Load):
    def __init__(self):
        self.submit = globals()[sys.argv[1]]()
        self.profile = None
        self.step()

    def step(self):
        self.submit()
        torch.cuda.synchronize()

    def start_profile(self):
        self.profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self.profile.start()

    def percent_busy(self):
        """Of the middle half of the profile. Kernels that overlap count once."""
        self.profile.stop()
        events = [e for e in self.profile.profiler.kineto_results.events() if e.device_type().name == "CUDA"]
        spans = sorted((event.start_ns(), event.end_ns()) for event in events)
        quarter = (spans[-1][1] - spans[0][0]) / 4
        counted_to, last, busy = spans[0][0] + quarter, spans[-1][1] - quarter, 0
        for start, end in spans:
            busy += max(min(end, last) - max(start, counted_to), 0)
            counted_to = max(counted_to, end)
        return 100 * busy / (2 * quarter)


if __name__ == "__main__":
    serve(Profiled)
