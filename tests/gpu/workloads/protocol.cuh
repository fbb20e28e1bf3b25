// The C++ end of protocol.py, and the fixed work that the programs time.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <iostream>
#include <map>
#include <sstream>
#include <string>

#define CHECK(call) check_status((call), #call)

inline void check_status(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorName(status));
  std::_Exit(1);
}

constexpr size_t kMiB = size_t{1} << 20;

// The clock of Python's time.monotonic(), so that the times of different processes compare.
inline double monotonic_seconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

__device__ float unreachable_result;

// Counts operations instead of watching a clock, which would run on while another process has the GPU.
__global__ void multiply_add_chain(int length) {
  float value = static_cast<float>(threadIdx.x);
#pragma unroll 16
  for (int link = 0; link < length; ++link) value = fmaf(value, 0.999F, 1.0F);
  if (value < 0) unreachable_result = value;
}

// A dependent multiply-add takes four cycles, so about this many fit into a microsecond.
constexpr int kLinksPerMicrosecond = 450;

inline int multiprocessors() {
  static const int count = [] {
    int value = 0;
    CHECK(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0));
    return value;
  }();
  return count;
}

// Launches kernels that each take about that long, as long as the blocks all run at once.
inline void occupy(int kernels, int microseconds, cudaStream_t stream, int blocks = multiprocessors()) {
  for (int kernel = 0; kernel < kernels; ++kernel) {
    multiply_add_chain<<<blocks, 128, 0, stream>>>(microseconds * kLinksPerMicrosecond);
    CHECK(cudaGetLastError());
  }
}

// Repeats a step, and returns as JSON when it began and when each step ended.
inline std::string run_steps(double seconds, const std::function<void()>& step) {
  const double begun = monotonic_seconds();
  std::string moments = "[" + std::to_string(begun);
  for (double now = begun; now < begun + seconds;) {
    step();
    now = monotonic_seconds();
    moments += "," + std::to_string(now);
  }
  return moments + "]";
}

// A command takes at most one number and returns JSON.
using Commands = std::map<std::string, std::function<std::string(double)>>;

inline void serve(const Commands& commands) {
  const auto reply = [](const std::string& json) {
    std::cout << "@reply {\"value\": " << json << "}" << std::endl;
  };
  reply("\"ready\"");
  for (std::string line; std::getline(std::cin, line);) {
    std::string name;
    double argument = 0;
    std::istringstream(line) >> name >> argument;
    reply(commands.at(name)(argument));
  }
}
