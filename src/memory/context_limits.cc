#include "memory/context_limits.h"

namespace aliquot::memory {
namespace {

std::optional<Bytes> read_limit(const Context& context, CUlimit limit) {
  const driver::ScopedContext scope(context.handle);
  size_t value = 0;
  if (real::cuCtxGetLimit(&value, limit) != CUDA_SUCCESS) return std::nullopt;
  return to_bytes(value);
}

// The caller holds the stack mutex.
Bytes stack_per_thread(Context& context) {
  const Bytes reported = read_limit(context, CU_LIMIT_STACK_SIZE).value_or(0);
  return context.stack_per_thread = std::max(context.stack_per_thread, reported);
}

Bytes for_all_threads(const Context& context, Bytes each) {
  return std::min(each, 16 * kMiB) * context.gpu.resident_threads();
}

CUresult raise_limit(Context& context, CUlimit limit, Bytes old_value, Bytes predicted, Call call) {
  const Gpu::Measured raised = context.gpu.measure(nullptr, predicted, call);
  if (raised.fits) {
    context.size += raised.size;
    return raised.result;
  }
  context.gpu.measure_release(nullptr, raised.size, [&] { return real::cuCtxSetLimit(limit, old_value); });
  return context.gpu.refuse();
}

CUresult set_stack(Context& context, Bytes value, Call call) {
  const std::scoped_lock lock(context.stack_mutex);
  const Bytes old_value = stack_per_thread(context);
  CUresult result = CUDA_SUCCESS;
  if (value >= old_value) {
    result = raise_limit(context, CU_LIMIT_STACK_SIZE, old_value, for_all_threads(context, value - old_value),
                         call);
  } else {
    const Bytes released = std::min(for_all_threads(context, old_value - value), context.size.load());
    result = context.gpu.measure_release(nullptr, released, call);
    if (result == CUDA_SUCCESS) context.size -= released;
  }
  if (result == CUDA_SUCCESS) context.stack_per_thread = value;
  return result;
}

// The driver takes the heap at the first launch of a kernel that uses it, which is too late to refuse.
CUresult set_heap(Context& context, Bytes growth, Call call) {
  std::optional<Book::Change> change = context.gpu.reserve(std::max<Bytes>(growth, 0), Listing::kUnlisted);
  if (!change) return context.gpu.refuse();
  if (const CUresult result = call(); result != CUDA_SUCCESS) return result;
  growth = std::max(growth, -context.heap_promised);
  context.heap_promised += growth;
  change->settle(growth);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult set_limit(Context* context, CUlimit limit, size_t value, Call call) {
  if (context == nullptr) return call();
  if (limit == CU_LIMIT_STACK_SIZE) return set_stack(*context, to_bytes(value), call);
  const Bytes old_value = read_limit(*context, limit).value_or(0);
  if (limit == CU_LIMIT_MALLOC_HEAP_SIZE) return set_heap(*context, to_bytes(value) - old_value, call);
  if (to_bytes(value) < old_value) return context->gpu.measure_release(nullptr, 0, call);
  return raise_limit(*context, limit, old_value, 0, call);
}

Gpu::Measured with_stack_for(Context& context, Bytes frame, Call call) {
  std::unique_lock lock(context.stack_mutex, std::defer_lock);
  Bytes growth = 0;
  if (frame > 0) {
    lock.lock();
    growth = for_all_threads(context, std::max<Bytes>(frame - stack_per_thread(context), 0));
    if (growth == 0) lock.unlock();  // Otherwise it is kept, or two threads could pay for one growth.
  }
  const Gpu::Measured measured = context.gpu.measure(context.handle, growth, call, &context.heap_promised);
  context.size += measured.size;
  if (growth > 0 && measured.result == CUDA_SUCCESS) context.stack_per_thread = frame;
  return measured;
}

}  // namespace aliquot::memory
