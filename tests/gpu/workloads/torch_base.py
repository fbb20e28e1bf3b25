"""What the PyTorch workloads have in common."""

import torch
from protocol import BLOCK_BYTES, ELEMENTS, PASSES, Framework, fingerprint


def digest_of(*tensors):
    return fingerprint(*(tensor.detach().cpu().numpy() for tensor in tensors))


def random_tensor(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).cuda()


def add_repeatedly(tensor, passes=PASSES):
    for _ in range(passes):
        tensor.add_(1)


def train(model, batches):
    """Returns a digest of the weights after a step of gradient descent on each batch."""
    for batch in batches:
        model.zero_grad()
        (model(batch) - 1).square().mean().backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 0.1 * weights.grad
    return digest_of(*model.parameters())


def perceptron():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Tanh(), torch.nn.Linear(256, 8)).cuda()


class Torch(Framework):
    out_of_memory = torch.cuda.OutOfMemoryError

    def __init__(self):
        super().__init__()
        self.data = torch.zeros(ELEMENTS, device="cuda")

    def submit(self):
        add_repeatedly(self.data)

    def step(self):
        self.submit()
        torch.cuda.synchronize()

    def compute(self):
        return train(perceptron(), random_tensor(4, 32, 64))

    def take_block(self):
        return torch.zeros(BLOCK_BYTES // 4, device="cuda")

    def empty_cache(self):
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
