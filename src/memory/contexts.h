#pragma once

#include <deque>
#include <unordered_map>

#include "memory/gpu.h"

namespace aliquot::memory {

// One life of a context. A green context counts as its device's primary one, whose memory it uses.
struct Context {
  explicit Context(Gpu& owner) : gpu(owner) {}

  Gpu& gpu;
  std::atomic<CUcontext> handle{};  // null for a primary context that is known through a green one only
  std::atomic<Bytes> size{};        // its own memory and its stacks
  std::atomic<Bytes> heap_promised{};
  std::recursive_mutex stack_mutex;  // A launch on several devices may name one context twice.
  Bytes stack_per_thread = 0;
};

// Charges contexts, and knows whose each handle is.
class Contexts {
 public:
  // Releases everything that died with a context.
  using OnEnd = std::function<void(const Context&)>;

  Contexts(Gpus& gpus, OnEnd on_end) : gpus_(gpus), on_end_(std::move(on_end)) {}

  // Null for a handle that the driver rejects.
  Context* find(CUcontext handle);
  Context* current() { return find(driver::current_context()); }
  // These two do not show the handle to the driver.
  bool is_created(CUcontext handle);
  std::optional<CUdevice> device_of_primary(CUcontext handle);

  CUresult create(CUcontext* handle, CUdevice device, Call call);
  CUresult retain_primary(CUcontext* handle, CUdevice device, Call call);
  CUresult create_green(CUgreenCtx* handle, CUdevice device, Call call);
  // Before a green context ends: a later one, on any GPU, may get its handle.
  void forget_green(CUcontext handle);

  // Runs a call that may end the context. It sets `ended` if it did.
  CUresult end_created(CUcontext handle, FunctionRef<CUresult(bool& ended)> call);
  CUresult end_primary(CUdevice device, FunctionRef<CUresult(bool& ended)> call);

 private:
  struct OnGpu {
    Context* primary = nullptr;
    int living = 0;
    Bytes last_size = 0;
  };

  CUresult begin(Gpu& gpu, Call call, Call undo, FunctionRef<void(Context&)> enter);
  CUresult begin_primary(Gpu& gpu, Call call, Call undo);
  Context& add(Gpu& gpu, Book::Change change);
  void remove(Context& context);
  Context* adopt(CUcontext handle);
  OnGpu& on(const Gpu& gpu) { return on_gpu_[gpu.device()]; }

  Gpus& gpus_;
  OnEnd on_end_;
  std::array<OnGpu, driver::kMostDevices> on_gpu_{};  // each under its GPU's context mutex

  std::mutex mutex_;
  std::deque<Context> contexts_;  // never freed: other threads may still point at an ended one
  std::unordered_map<CUcontext, Context*> created_;
  std::unordered_map<CUcontext, Context*> of_primaries_;
};

}  // namespace aliquot::memory
