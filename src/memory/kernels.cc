#include "memory/kernels.h"

#include "memory/context_limits.h"

namespace aliquot::memory {

bool Kernels::is_known(std::uint64_t key) {
  const std::scoped_lock lock(mutex_);
  if (!known_.contains(key)) return false;
  recent_[key % recent_.size()] = key;
  return true;
}

void Kernels::remember(std::uint64_t key) {
  const std::scoped_lock lock(mutex_);
  known_.insert(key);
}

void Kernels::forget_all() {
  const std::scoped_lock lock(mutex_);
  for (const std::uint64_t key : std::exchange(known_, {})) recent_[key % recent_.size()] = 0;
}

Bytes Kernels::frame_of(CUfunction function, const Context& context) {
  const driver::ScopedContext scope(context.handle);
  int frame = 0;
  if (real::cuFuncGetAttribute(&frame, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function) == CUDA_SUCCESS)
    return frame;
  // The launch functions take a library's kernel in place of a function.
  CUfunction loaded = nullptr;
  if (real::cuKernelGetFunction(&loaded, reinterpret_cast<CUkernel>(function)) != CUDA_SUCCESS) return 0;
  return real::cuFuncGetAttribute(&frame, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, loaded) == CUDA_SUCCESS ? frame
                                                                                                      : 0;
}

CUresult Kernels::load(Context& context, Call call) {
  std::atomic<bool>& overdrawn = overdrawn_[context.gpu.device()];
  if (overdrawn && !context.gpu.is_within_quota()) return context.gpu.refuse();
  const Gpu::Measured loaded = context.gpu.measure(context.handle, 0, call);
  context.size += loaded.size;
  overdrawn = !loaded.fits;
  return loaded.fits ? loaded.result : context.gpu.refuse();
}

CUresult Kernels::launch_unless_known(std::uint64_t key, CUcontext handle, CUfunction function, Call call) {
  Context* context = function == nullptr || is_known(key) ? nullptr : contexts_.find(handle);
  if (context == nullptr) return call();
  Bytes frame = 0;
  const CUresult loaded = load(*context, [&] {
    frame = frame_of(function, *context);
    return CUDA_SUCCESS;
  });
  if (loaded != CUDA_SUCCESS) return loaded;

  // A kernel that has been launched will run, so its call succeeds even if it took too much.
  const Gpu::Measured launched = with_stack_for(*context, frame, call);
  if (!launched.fits) overdrawn_[context->gpu.device()] = true;
  if (launched.result == CUDA_SUCCESS) remember(key);
  return launched.result;
}

CUresult Kernels::look_up(const void* owner, const char* name, Call call) {
  Context* context = contexts_.current();
  const std::uint64_t key = key_of(context, owner, name != nullptr ? std::hash<std::string_view>{}(name) : 1);
  if (context == nullptr || is_known(key)) return call();
  const CUresult result = load(*context, call);
  if (result == CUDA_SUCCESS) remember(key);
  return result;
}

}  // namespace aliquot::memory
