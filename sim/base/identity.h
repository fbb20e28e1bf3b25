// What CUDA and NVML must agree on about the driver and its GPUs.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>
#include <string>

#include "base/hardware.h"

namespace sim {

inline constexpr int kCudaVersion = std::min(CUDA_VERSION, 13000);
inline constexpr int kComputeMajor = 9;
inline constexpr int kComputeMinor = 0;

inline std::string pci_bus_id(int gpu, int domain_digits) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%0*X:%02X:00.0", domain_digits, 0, kIdentities[gpu].pci_bus);
  return text.data();
}

inline std::optional<int> gpu_at(const char* bus_id) {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;
  // NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion)
  if (std::sscanf(bus_id, "%x:%x:%x", &domain, &bus, &device) != 3) {
    domain = 0;
    if (std::sscanf(bus_id, "%x:%x", &bus, &device) != 2) return std::nullopt;
  }
  // NOLINTEND(bugprone-unchecked-string-to-number-conversion)
  for (int gpu = 0; gpu < kGpus; ++gpu) {
    if (domain == 0 && device == 0 && bus == kIdentities[gpu].pci_bus) return gpu;
  }
  return std::nullopt;
}

}  // namespace sim
