"""A Triton kernel on PyTorch's tensors."""

import triton
import triton.language as tl
from protocol import PASSES, serve
from torch_base import Torch, digest_of, random_tensor


@triton.jit
def halve_and_add(values, BLOCK: tl.constexpr):
    places = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, tl.load(places) * 0.5 + 1.0)


def launch(tensor):
    halve_and_add[(tensor.numel() // 1024,)](tensor, BLOCK=1024)


class Triton(Torch):
    def submit(self):
        for _ in range(PASSES):
            launch(self.data)

    def compute(self):
        values = random_tensor(4096)
        launch(values)
        return digest_of(values)


if __name__ == "__main__":
    serve(Triton)
