#include "memory/quota.h"

namespace aliquot::memory {

Quota::Quota(const Memberships& shares, Allocations::IsIdle is_idle)
    : gpus(shares, [this](Gpu& gpu) { reclaim(gpu); }),
      contexts(gpus, [this](const Context& context) { forget(context); }),
      allocations(contexts, std::move(is_idle)) {}

void Quota::reclaim(Gpu& gpu) {
  pools.trim_all(gpu);
  graphs.trim_unused(gpu);
  virtual_memory.drop_closed_exports();
}

void Quota::forget(const Context& context) {
  allocations.forget(context);
  objects.forget(context);
  kernels.forget_all();
  pools.refresh();
  graphs.trim(context.gpu.device(), [] { return CUDA_SUCCESS; });
}

CUresult Quota::free(CUdeviceptr pointer, Call call) {
  if (const std::optional<CUresult> result = allocations.free(pointer, call)) return *result;
  if (const std::optional<CUresult> result = pools.free(pointer, call)) return *result;
  graphs.note_freed(pointer);
  return call();
}

CUresult Quota::free_in_stream(CUdeviceptr pointer, CUstream stream, Call call) {
  if (!driver::is_running(stream)) return call();
  if (const std::optional<CUresult> result = pools.free(pointer, call)) return *result;
  if (const std::optional<CUresult> result = allocations.free_in_stream(pointer, call)) return *result;
  graphs.note_freed(pointer);
  return call();
}

CUresult Quota::synchronise(Call call) {
  const CUresult result = call();
  if (result == CUDA_SUCCESS) {
    pools.refresh();
    allocations.after_synchronise();
    virtual_memory.drop_closed_exports();
  }
  return result;
}

CUresult Quota::unload(const void* module_or_library, Call call) {
  kernels.forget_all();
  return objects.destroy(module_or_library, call);
}

CUresult Quota::set_limit(CUlimit limit, size_t value, Call call) {
  const CUresult result = memory::set_limit(contexts.current(), limit, value, call);
  if (limit == CU_LIMIT_STACK_SIZE) kernels.forget_all();
  return result;
}

Bytes Quota::quota_on(Gpu* gpu) {
  const Bytes quota = gpu != nullptr ? gpu->book().charge().quota() : 0;
  return quota > 0 ? quota : kMostBytes;  // A GPU outside the share keeps its size; programs divide by it.
}

Bytes Quota::left_on(Gpu& gpu) {
  const Time now = Clock::now();
  if (std::atomic<Time>& fresh_until = view_fresh_until_[gpu.device()]; now >= fresh_until.load()) {
    fresh_until = now + 5ms;
    virtual_memory.drop_closed_exports();
    gpu.reconcile_if_due();
    gpu.book().charge().forget_the_dead();
  }
  return std::max<Bytes>(gpu.book().charge().left(), 0);
}

}  // namespace aliquot::memory
