#include "memory/contexts.h"

#include "base/log.h"

namespace aliquot::memory {
namespace {

// A context is mostly the stacks of all resident threads. On Hopper it takes 2,009 bytes for each.
constexpr Bytes kLeastPerThread = 1792;
constexpr Bytes kLikelyPerThread = 2048;
constexpr Bytes kGreenContextSize = 4 * kMiB;

// Raised whenever a handle may have changed its meaning.
constinit std::atomic<std::uint64_t> epoch{1};

struct LastFound {
  CUcontext handle;
  std::uint64_t epoch;
  Context* context;
};
constinit thread_local LastFound last_found{};

}  // namespace

Context* Contexts::find(CUcontext handle) {
  if (handle == nullptr) return nullptr;
  LastFound& last = last_found;
  const std::uint64_t now = epoch;
  if (last.handle == handle && last.epoch == now) return last.context;

  Context* context = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto* table : {&of_primaries_, &created_}) {
      if (const auto found = table->find(handle); found != table->end()) context = found->second;
    }
  }
  if (context == nullptr) context = adopt(handle);
  if (context != nullptr) last = {handle, now, context};
  return context;
}

bool Contexts::is_created(CUcontext handle) {
  const std::scoped_lock lock(mutex_);
  return created_.contains(handle);
}

std::optional<CUdevice> Contexts::device_of_primary(CUcontext handle) {
  const std::scoped_lock lock(mutex_);
  const auto found = of_primaries_.find(handle);
  return found != of_primaries_.end() ? std::optional(found->second->gpu.device()) : std::nullopt;
}

// For a green context, or one that was made by a way that Aliquot does not know.
Context* Contexts::adopt(CUcontext handle) {
  const std::optional<CUdevice> device = driver::device_of(handle);
  Gpu* gpu = device ? gpus_.find(*device) : nullptr;
  if (gpu == nullptr) return nullptr;
  const std::scoped_lock gpu_lock(gpu->context_mutex());
  Context*& primary = on(*gpu).primary;
  if (is_created(handle)) return find(handle);
  if (primary == nullptr && !driver::is_primary_active(*device)) {
    Context& context = add(*gpu, *gpu->book().reserve(0));
    context.handle = handle;
    const std::scoped_lock lock(mutex_);
    return created_[handle] = &context;
  }
  if (primary == nullptr) primary = &add(*gpu, *gpu->book().reserve(0));
  const std::scoped_lock lock(mutex_);
  return of_primaries_[handle] = primary;
}

Context& Contexts::add(Gpu& gpu, Book::Change change) {
  gpu.figure().note_context();
  // The lesser bound, or another thread's allocation could pass for part of the context.
  const std::optional<Book::Excess> excess = gpu.book().excess([&] { return gpu.figure().read(); });
  if (excess && excess->most <= 0) gpu.note_late_figure();
  Bytes size = excess && !gpu.is_figure_late() ? excess->least + change.size() : 0;
  if (size <= 0) size = kLikelyPerThread * gpu.resident_threads();
  change.settle(size);
  gpu.reconcile();
  on(gpu).last_size = size;
  ++on(gpu).living;
  gpu.book().charge().set_has_context(true);

  const std::scoped_lock lock(mutex_);
  Context& context = contexts_.emplace_back(gpu);
  context.size = size;
  return context;
}

void Contexts::remove(Context& context) {
  Gpu& gpu = context.gpu;
  {
    const std::scoped_lock lock(mutex_);
    for (auto* table : {&of_primaries_, &created_}) {
      std::erase_if(*table, [&](const auto& entry) { return entry.second == &context; });
    }
    ++epoch;
  }
  if (on(gpu).primary == &context) on(gpu).primary = nullptr;
  on_end_(context);
  gpu.book().record(-context.size.exchange(0));
  gpu.book().record(-context.heap_promised.exchange(0), Listing::kUnlisted);
  if (--on(gpu).living > 0) {
    gpu.reconcile();
    return;
  }
  gpu.book().charge().set_has_context(false);
  // NVML stops listing a process that has no context, and only known memory outlives one.
  gpu.figure().after_last_context();
  gpu.book().reconcile([] { return std::optional<Bytes>(0); });
}

CUresult Contexts::begin(Gpu& gpu, Call call, Call undo, FunctionRef<void(Context&)> enter) {
  if (gpu.book().charge().quota() == 0) {
    complain(gpu.uuid() + " is not one of this share's GPUs");
    return CUDA_ERROR_NOT_PERMITTED;
  }
  const Bytes least = kLeastPerThread * gpu.resident_threads();
  std::optional<Book::Change> change = gpu.reserve(on(gpu).last_size > 0 ? on(gpu).last_size : least);
  if (!change) return gpu.refuse();

  const CUresult result = on(gpu).living == 0 ? gpu.figure().around_first_context(call) : call();
  if (result != CUDA_SUCCESS) return result;

  Context& context = add(gpu, std::move(*change));
  if (!gpu.is_within_quota()) {
    undo();
    remove(context);
    return gpu.refuse();
  }
  enter(context);
  return CUDA_SUCCESS;
}

CUresult Contexts::create(CUcontext* handle, CUdevice device, Call call) {
  Gpu* gpu = gpus_.find(device);
  if (gpu == nullptr || handle == nullptr) return call();
  const std::scoped_lock gpu_lock(gpu->context_mutex());
  const auto undo = [&] { return real::cuCtxDestroy_v2(std::exchange(*handle, nullptr)); };
  return begin(*gpu, call, undo, [&](Context& context) {
    context.handle = *handle;
    const std::scoped_lock lock(mutex_);
    of_primaries_.erase(*handle);
    created_[*handle] = &context;
    ++epoch;
  });
}

CUresult Contexts::begin_primary(Gpu& gpu, Call call, Call undo) {
  if (on(gpu).primary != nullptr) return call();
  if (driver::is_primary_active(gpu.device())) {
    on(gpu).primary = &add(gpu, *gpu.book().reserve(0));
    return call();
  }
  return begin(gpu, call, undo, [&](Context& context) { on(gpu).primary = &context; });
}

CUresult Contexts::retain_primary(CUcontext* handle, CUdevice device, Call call) {
  Gpu* gpu = gpus_.find(device);
  if (gpu == nullptr || handle == nullptr) return call();
  const std::scoped_lock gpu_lock(gpu->context_mutex());
  const CUresult result = begin_primary(*gpu, call, [&] {
    *handle = nullptr;
    return real::cuDevicePrimaryCtxRelease_v2(device);
  });
  if (result == CUDA_SUCCESS) {
    on(*gpu).primary->handle = *handle;
    const std::scoped_lock lock(mutex_);
    of_primaries_[*handle] = on(*gpu).primary;
  }
  return result;
}

CUresult Contexts::create_green(CUgreenCtx* handle, CUdevice device, Call call) {
  Gpu* gpu = gpus_.find(device);
  if (gpu == nullptr || handle == nullptr) return call();
  const std::scoped_lock gpu_lock(gpu->context_mutex());
  const auto undo = [&] { return real::cuGreenCtxDestroy(std::exchange(*handle, nullptr)); };
  if (on(*gpu).primary == nullptr) return begin_primary(*gpu, call, undo);

  // Destroying it gives nothing back, so it must fit beforehand.
  const std::optional<Book::Change> room = gpu->reserve(kGreenContextSize, Listing::kUnlisted);
  if (!room) return gpu->refuse();
  const CUresult result = call();
  if (result == CUDA_SUCCESS && !gpu->reconcile()) {
    gpu->book().record(kGreenContextSize);
    on(*gpu).primary->size += kGreenContextSize;
  }
  return result;
}

void Contexts::forget_green(CUcontext handle) {
  const std::scoped_lock lock(mutex_);
  of_primaries_.erase(handle);
  ++epoch;
}

CUresult Contexts::end_created(CUcontext handle, FunctionRef<CUresult(bool&)> call) {
  bool ended = false;
  Context* context = find(handle);
  if (context == nullptr) return call(ended);
  const std::scoped_lock gpu_lock(context->gpu.context_mutex());
  const CUresult result = call(ended);
  if (ended) remove(*context);
  return result;
}

CUresult Contexts::end_primary(CUdevice device, FunctionRef<CUresult(bool&)> call) {
  bool ended = false;
  Gpu* gpu = gpus_.find(device);
  if (gpu == nullptr) return call(ended);
  const std::scoped_lock gpu_lock(gpu->context_mutex());
  const CUresult result = call(ended);
  if (ended && on(*gpu).primary != nullptr) remove(*on(*gpu).primary);
  return result;
}

}  // namespace aliquot::memory
