#pragma once

#include <string>

#include "load/gpu.h"
#include "load/json.h"

namespace load {

// Steps of kernels, each of which ends with a synchronise.
struct Work {
  double seconds = 0;
  Kernel kernel;
  unsigned kernels_of_step = 0;
  // Zero for plain launches.
  unsigned kernels_of_graph = 0;
  // The mean rest before each step. With one, the steps are requests.
  double pause_seconds = 0;
};

// The kernel's shortest time in seconds, over that long.
Json calibrate(const Gpu& gpu, Kernel kernel, double seconds);

// Each step as [begin, end, kernels], and the part of a core that the process's other threads used.
Json work(const Gpu& gpu, const Work& plan);
Json rest(double seconds);

// The nanoseconds of one call, when that many threads make it at once: their time over all their calls.
Json time_call(const Gpu& gpu, const std::string& name, unsigned threads, double seconds);

// Takes memory by one route, up to that much, and keeps it. Says whether it was refused, or met another
// error.
Json take(const Gpu& gpu, const std::string& route, std::size_t bytes);

// What NVML says of the GPU and of its processes. These make no context.
Json describe_card(const std::string& uuid);
Json list_processes(const std::string& uuid);

}  // namespace load
