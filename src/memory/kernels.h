#pragma once

#include <unordered_set>

#include "memory/contexts.h"

namespace aliquot::memory {

// Charges what the first use of a kernel or a global takes: the driver loads code lazily, and grows the
// stacks at launch. A load cannot be undone. If it passes the quota it stays charged, the call fails, and
// further first uses are refused until there is room again.
class Kernels {
 public:
  explicit Kernels(Contexts& contexts) : contexts_(contexts) {}

  CUresult launch(CUcontext context, CUfunction function, Call call) {
    const std::uint64_t key = key_of(context, function, 0);
    if (recent_[key % recent_.size()].load(std::memory_order_relaxed) == key) [[likely]]
      return call();
    return launch_unless_known(key, context, function, call);
  }

  // For a call that loads part of a module or library: `owner`, or its symbol `name`, which may be null.
  CUresult look_up(const void* owner, const char* name, Call call);

  // Bytes of stack that each thread of a function, or of a kernel of a library, needs. It loads the code.
  static Bytes frame_of(CUfunction function, const Context& context);

  // After anything that frees handles for reuse or shrinks the stacks.
  void forget_all();

 private:
  static std::uint64_t key_of(const void* context, const void* owner, std::uint64_t detail) {
    const auto mix = [](std::uint64_t value) {
      value = (value ^ (value >> 31)) * 0x9e3779b97f4a7c15;
      return value ^ (value >> 32);
    };
    return mix(mix(reinterpret_cast<std::uintptr_t>(context) + detail) +
               reinterpret_cast<std::uintptr_t>(owner));
  }

  CUresult launch_unless_known(std::uint64_t key, CUcontext handle, CUfunction function, Call call);
  CUresult load(Context& context, Call call);
  bool is_known(std::uint64_t key);
  void remember(std::uint64_t key);

  Contexts& contexts_;
  std::array<std::atomic<std::uint64_t>, 4096> recent_{};  // a cache of known_ that takes no lock
  std::mutex mutex_;
  std::unordered_set<std::uint64_t> known_;
  std::array<std::atomic<bool>, driver::kMostDevices> overdrawn_{};
};

}  // namespace aliquot::memory
