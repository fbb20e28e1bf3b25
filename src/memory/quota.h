#pragma once

#include "memory/allocations.h"
#include "memory/context_limits.h"
#include "memory/graphs.h"
#include "memory/kernels.h"
#include "memory/objects.h"
#include "memory/pools.h"
#include "memory/virtual_memory.h"

namespace aliquot::memory {

// The memory quota in one process: a member for each route, and the calls that concern several.
class Quota {
 public:
  Quota(const Memberships& shares, Allocations::IsIdle is_idle);

  CUresult free(CUdeviceptr pointer, Call call);
  CUresult free_in_stream(CUdeviceptr pointer, CUstream stream, Call call);
  CUresult synchronise(Call call);
  CUresult unload(const void* module_or_library, Call call);
  CUresult set_limit(CUlimit limit, size_t value, Call call);

  // The share's view. The legacy functions have 32-bit sizes.
  template <class Size>
  CUresult report_total(Size* total, CUdevice device, Call call) {
    const CUresult result = call();
    if (result == CUDA_SUCCESS) lower(total, quota_on(gpus.find(device)));
    return result;
  }

  template <class Size>
  CUresult report_free(Size* free, Size* total, Call call) {
    const CUresult result = call();
    const Context* context = result == CUDA_SUCCESS ? contexts.current() : nullptr;
    if (context == nullptr) return result;
    lower(free, left_on(context->gpu));
    lower(total, quota_on(&context->gpu));
    return result;
  }

  Gpus gpus;
  Contexts contexts;
  Allocations allocations;
  Pools pools{gpus, contexts, allocations};
  VirtualMemory virtual_memory{gpus};
  Objects objects{contexts};
  Kernels kernels{contexts};
  Graphs graphs{gpus, contexts};

 private:
  template <class Size>
  static void lower(Size* size, Bytes most) {
    if (size != nullptr) *size = static_cast<Size>(std::min(to_bytes(*size), most));
  }

  static Bytes quota_on(Gpu* gpu);
  Bytes left_on(Gpu& gpu);
  void reclaim(Gpu& gpu);
  void forget(const Context& context);

  std::array<std::atomic<Time>, driver::kMostDevices> view_fresh_until_{};
};

}  // namespace aliquot::memory
