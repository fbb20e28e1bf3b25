#include "cli/demo_job.h"

#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <iostream>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"
#include "host/messages.h"

namespace aliquot {
namespace {

// A fixed amount of work, about a microsecond for each unit. A kernel that watched the clock would count
// the time that other processes have the GPU.
constexpr const char* kKernel = R"(.version 7.0
.target sm_50
.address_size 64
.visible .entry busy(.param .u32 units) {
  .reg .u32 left;
  .reg .f32 x;
  .reg .pred more;
  ld.param.u32 left, [units];
  cvt.rn.f32.u32 x, left;
  mul.lo.u32 left, left, 300;
again:
  fma.rn.f32 x, x, 0f3F7FF000, 0f3F000000;
  sub.u32 left, left, 1;
  setp.ne.u32 more, left, 0;
  @more bra again;
  setp.lt.f32 more, x, 0f00000000;
  @more trap;
  ret;
})";

// It opens the driver by name, as the CUDA runtime does.
template <class Function>
Function* find(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* address = library != nullptr ? dlsym(library, name) : nullptr;
  if (address == nullptr) refuse("the demo's job cannot find {} in libcuda.so.1", name);
  return reinterpret_cast<Function*>(address);
}

#define CUDA(name) find<decltype(name)>(#name)

std::string error_name(CUresult result) {
  const char* name = nullptr;
  return CUDA(cuGetErrorName)(result, &name) == CUDA_SUCCESS ? name : std::to_string(result);
}

void must(CUresult result) {
  if (result != CUDA_SUCCESS) refuse("the demo's job failed with {}", error_name(result));
}

std::string fill() {
  std::vector<CUdeviceptr> blocks;
  CUdeviceptr block = 0;
  CUresult result = CUDA_SUCCESS;
  while ((result = CUDA(cuMemAlloc_v2)(&block, 64 * kMiB)) == CUDA_SUCCESS) blocks.push_back(block);
  size_t free = 0, total = 0;
  must(CUDA(cuMemGetInfo_v2)(&free, &total));
  for (const CUdeviceptr each : blocks) must(CUDA(cuMemFree_v2)(each));
  return fmt::format("{} {} {}", total, total - free, error_name(result));
}

double work(CUfunction kernel, std::chrono::duration<double> length) {
  const auto run_until = [&](Time end) {
    unsigned units = 1000;
    std::array<void*, 1> parameters{&units};
    int kernels = 0;
    while (Clock::now() < end) {
      for (int batch = 0; batch < 20; ++batch, ++kernels) {
        must(CUDA(cuLaunchKernel)(kernel, 1, 1, 1, 32, 1, 1, 0, nullptr, parameters.data(), nullptr));
      }
      must(CUDA(cuCtxSynchronize)());
    }
    return kernels;
  };
  run_until(Clock::now() + 200ms);  // The GPU raises its clock, and the share spends what it had saved.
  const Time start = Clock::now();
  const int kernels = run_until(start + std::chrono::duration_cast<Duration>(length));
  return kernels / std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

void run_demo_job() {
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  std::array<char, 128> gpu{};
  must(CUDA(cuInit)(0));
  must(CUDA(cuDeviceGetName)(gpu.data(), gpu.size(), 0));
  must(CUDA(cuDevicePrimaryCtxRetain)(&context, 0));
  must(CUDA(cuCtxSetCurrent)(context));
  must(CUDA(cuModuleLoadData)(&module, kKernel));
  must(CUDA(cuModuleGetFunction)(&kernel, module, "busy"));

  for (std::string order; std::cin >> order; std::cout << std::endl) {
    if (order == "name") std::cout << gpu.data();
    if (order == "fill") std::cout << fill();
    if (double seconds = 0; order == "work" && std::cin >> seconds)
      std::cout << work(kernel, std::chrono::duration<double>(seconds));
  }
}

}  // namespace aliquot
