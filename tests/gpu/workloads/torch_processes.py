"""PyTorch's ways of working with other processes. Usage: torch_processes.py MODE"""

import contextlib
import sys

import torch
import torch.distributed as dist
from protocol import ELEMENTS, PASSES, serve
from torch.utils.data import DataLoader, Dataset
from torch_base import Torch, add_repeatedly, digest_of, perceptron, random_tensor, train


class Samples(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.randn(64, generator=torch.Generator().manual_seed(index))


class Loader(Torch):
    """Its workers are forked from a process that already uses the GPU."""

    def __init__(self):
        super().__init__()
        self.batches = iter(self.loader(1 << 20))

    @staticmethod
    def loader(samples):
        return DataLoader(
            Samples(samples), batch_size=8, num_workers=2, pin_memory=True, multiprocessing_context="fork"
        )

    def submit(self):
        super().submit()
        next(self.batches).cuda(non_blocking=True)

    def compute(self):
        return train(perceptron(), (batch.cuda(non_blocking=True) for batch in self.loader(32)))

    def close(self):
        del self.batches


def work_on_shared_tensor(owner):
    shared = owner.recv()
    with contextlib.suppress(EOFError):
        while True:
            add_repeatedly(shared[:ELEMENTS], owner.recv())
            torch.cuda.synchronize()
            owner.send("done")


class Shared(Torch):
    """Owns a tensor of 1 GiB, on which a second process does all the work."""

    def __init__(self):
        spawn = torch.multiprocessing.get_context("spawn")
        self.pipe, far_end = spawn.Pipe()
        self.peer = spawn.Process(target=work_on_shared_tensor, args=(far_end,), daemon=True)
        self.peer.start()
        far_end.close()
        super().__init__()
        self.data = torch.zeros(4 * ELEMENTS, device="cuda")
        self.pipe.send(self.data)

    def have_peer_add(self, passes):
        torch.cuda.synchronize()
        self.pipe.send(passes)
        self.pipe.recv()

    def step(self):
        # A longer step keeps the round trip between the processes a small part of it.
        self.have_peer_add(2 * PASSES)

    def compute(self):
        values = random_tensor(4096)
        self.data[:4096] = values
        self.have_peer_add(1)
        if not torch.equal(self.data[:4096], values + 1):
            raise RuntimeError("the other process's work did not reach the shared tensor")
        return digest_of(self.data[:4096])

    def close(self):
        self.pipe.close()
        self.peer.join(10)
        if self.peer.exitcode != 0:
            sys.exit(f"the second process ended with {self.peer.exitcode}")


class Nccl(Torch):
    def __init__(self):
        super().__init__()
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)

    def submit(self):
        for _ in range(PASSES // 6):
            add_repeatedly(self.data, 5)
            dist.all_reduce(self.data, dist.ReduceOp.AVG)

    def compute(self):
        values = random_tensor(4096)
        gathered = torch.zeros_like(values)
        dist.all_reduce(values)
        dist.broadcast(values, 0)
        dist.all_gather_into_tensor(gathered, values)
        return digest_of(gathered)

    def close(self):
        dist.destroy_process_group()


if __name__ == "__main__":
    serve({"loader": Loader, "shared": Shared, "nccl": Nccl}[sys.argv[1]])
