"""The framework workloads, and the part of their trial that needs no quiet GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from .launcher import require_modules, script

QUOTA_MIB = 4096
CEILING = 30
# The first digest compiles kernels while every other framework is starting too.
COMPILE_SECONDS = 75


@dataclass(frozen=True)
class Framework:
    # A file in workloads/ and its arguments, or the name of a program that nvcc builds.
    source: tuple[str, ...]
    modules: tuple[str, ...] = ("torch",)
    refusal: str = "OutOfMemoryError"
    slack_mib: int = 192
    env: dict[str, str] = field(default_factory=dict)
    bare_env: dict[str, str] = field(default_factory=dict)

    def command(self, programs):
        require_modules(*self.modules)
        return script(*self.source) if self.source[0].endswith(".py") else [programs[self.source[0]]]


FRAMEWORKS = {
    "torch_eager": Framework(("torch_modes.py", "eager")),
    "torch_graphs": Framework(("torch_modes.py", "graphs")),
    "torch_compile": Framework(
        ("torch_modes.py", "compiled"), ("torch", "triton"), env={"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    ),
    "torch_expandable_segments": Framework(
        ("torch_modes.py", "expandable"), env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    ),
    "torch_malloc_async": Framework(
        ("torch_modes.py", "malloc_async"), env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    ),
    "torch_profiler": Framework(("torch_modes.py", "profiled")),
    "torch_data_loader": Framework(("torch_processes.py", "loader")),
    # The shared tensor is far larger than the slack, so charging it twice would leave the quota unfilled.
    "torch_shared_tensors": Framework(("torch_processes.py", "shared")),
    "torch_nccl": Framework(
        ("torch_processes.py", "nccl"), env={"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    ),
    # JAX takes three quarters of what it sees and never more. The bare twin must leave the card to the rest.
    "jax": Framework(
        ("jax_arrays.py",),
        ("jax", "jax_plugins"),
        refusal="RESOURCE_EXHAUSTED",
        slack_mib=QUOTA_MIB // 4,
        env={"JAX_PLATFORMS": "cuda"},
        bare_env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    ),
    "cupy": Framework(("cupy_arrays.py",), ("cupy",)),
    "numba": Framework(("numba_kernel.py",), ("numba", "numba_cuda"), refusal="CUDA_ERROR_OUT_OF_MEMORY"),
    "triton": Framework(("triton_kernel.py",), ("torch", "triton")),
    "nvcc_per_thread_streams": Framework(("per_thread_streams",), (), refusal="cudaErrorMemoryAllocation"),
}

# Keeps the sum of the full quotas well inside the card.
_filling = threading.Semaphore(4)


@dataclass(frozen=True)
class Filled:
    refusal: str | None
    held_mib: int


def fill_quota(worker, card, quota_mib) -> Filled:
    with _filling:
        try:
            refusal = worker.call("fill", quota_mib + 512)
            return Filled(refusal, card.held_mib(worker))
        finally:
            worker.call("release")


class Trial:
    """One framework, bare and in a share. Each result is a future that keeps its own failure."""

    def __init__(self, framework, command, launcher, card):
        self._launcher, self._card, self._command, self._env = launcher, card, command, framework.env
        self.bare = launcher.bare.start(command, **framework.env, **framework.bare_env)
        self.limited = launcher.share(QUOTA_MIB, CEILING).start(command, **framework.env)
        self._bare_turns, self._limited_turns = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self.bare_digest = self._bare_turns.submit(self.bare.call, "digest", seconds=COMPILE_SECONDS)
        self.digest = self._limited_turns.submit(self.limited.call, "digest", seconds=COMPILE_SECONDS)
        self.filled = self._limited_turns.submit(fill_quota, self.limited, card, QUOTA_MIB)
        self.digest_after_refusal = self._limited_turns.submit(self.limited.call, "digest")
        self.tight_run = None

    def add_tight_run(self):
        """Runs a third copy under a quota a tenth above what the bare one came to hold."""
        self.tight_run = self._bare_turns.submit(self._run_tightly)

    def wait(self):
        self._bare_turns.shutdown()
        self._limited_turns.shutdown()

    def _run_tightly(self):
        self.bare_digest.result()
        peak_mib = self._card.held_mib(self.bare)
        worker = self._launcher.share(peak_mib * 11 // 10).start(self._command, **self._env)
        return peak_mib, worker.call("digest"), self._card.held_mib(worker)
