"""Reads NVML, as monitoring tools do. Sizes are in MiB."""

import pynvml
from protocol import MIB, serve


class Monitor:
    def __init__(self):
        pynvml.nvmlInit()
        self.gpus = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]

    def processes(self):
        listed = [entry for gpu in self.gpus for entry in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)]
        return [(entry.pid, entry.usedGpuMemory // MIB) for entry in listed]

    def memory(self):
        versions = {
            "v1": pynvml.nvmlDeviceGetMemoryInfo(self.gpus[0]),
            "v2": pynvml.nvmlDeviceGetMemoryInfo(self.gpus[0], version=pynvml.nvmlMemory_v2),
        }
        return {
            version: {field: getattr(memory, field) // MIB for field in ("total", "free", "used")}
            for version, memory in versions.items()
        }

    def utilisation(self):
        return pynvml.nvmlDeviceGetUtilizationRates(self.gpus[0]).gpu


if __name__ == "__main__":
    serve(Monitor)
