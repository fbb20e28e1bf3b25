"""What tests share: driver bindings, child processes, and the simulator's own account of events."""

from .cuda import Cuda
from .jobs import Job, JobFailed, Jobs, barrier, receive, release, send
from .library import DriverError, code_of
from .nvml import Nvml
from .simulator import Simulator

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

__all__ = [
    "GIB",
    "KIB",
    "MIB",
    "Cuda",
    "DriverError",
    "Job",
    "JobFailed",
    "Jobs",
    "Nvml",
    "Simulator",
    "barrier",
    "code_of",
    "receive",
    "release",
    "send",
]
