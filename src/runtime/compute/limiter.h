#pragma once

#include <optional>

#include "base/environment.h"
#include "runtime/compute/sampler.h"
#include "runtime/compute/switcher.h"

namespace aliquot::compute {

// The hooks' entry point to the GPU time limits of this process.
class Limiter {
 public:
  // `on_held` is called on the launching thread, with the time for which a launch waited on the host.
  Limiter(const Memberships& shares, kernel::Objects& objects, void (*on_held)(Duration))
      : shares_(shares), objects_(objects), on_held_(on_held) {}

  // Call it after creating a context, so that other shares see this process before it has work.
  void begin_context(CUdevice device) { gpu_of(device); }
  // For work that no hook sees, such as Vulkan's. False if that work cannot be limited.
  bool note_unhooked_work(const std::string& uuid);

  // Wraps a driver call that submits work. The fast path only counts it, and reads the tracker's flag before
  // and after.
  template <class Submit>
  CUresult launch(CUstream stream, const Submit& call) {
    StreamTracker* tracker = streams_.find(stream);
    if (tracker == nullptr) return call();
    tracker->count_launch();
    if (!tracker->has_launches() || needs_slow_path_.load(std::memory_order_relaxed)) [[unlikely]]
      return launch_slow_path(*tracker, stream, call);
    const CUresult result = call();
    if (!tracker->has_launches()) [[unlikely]]
      note_launch(*tracker, stream);
    return result;
  }

  CUresult submit(Entry entry, CUstream stream, Call call);

  CUresult begin_capture(CUstream stream, Call call);
  CUresult end_capture(CUstream stream, Call call);
  CUresult destroy_stream(CUstream stream, Call call);

  // Wraps a call that may destroy the contexts that `is_affected` selects. `has_ended` says whether it did.
  CUresult around_teardown(FunctionRef<bool(CUcontext)> is_affected, Call call,
                           FunctionRef<bool(CUresult)> has_ended,
                           std::optional<CUdevice> only_on = std::nullopt);

  // Whether no work of this process is known to be unfinished.
  bool is_idle() const;

  void set_parking(Parking parking);

 private:
  static void stop_at_exit();
  GovernedGpu& gpu_of(CUdevice device);
  GovernedGpu& gpu_of(const std::string& uuid);
  void start_threads();
  CUresult launch_slow_path(StreamTracker& tracker, CUstream stream, Call call);
  void note_launch(StreamTracker& tracker, CUstream stream);
  void announce(GovernedGpu& gpu);

  const Memberships& shares_;
  kernel::Objects& objects_;
  void (*on_held_)(Duration);
  bool launches_block_ = variable("CUDA_LAUNCH_BLOCKING") == "1";
  std::atomic<bool> needs_slow_path_{launches_block_};

  Streams streams_;
  Captures captures_;
  GovernedGpus gpus_;
  std::array<std::atomic<GovernedGpu*>, driver::kMostDevices> by_device_{};
  Sampler sampler_{shares_, gpus_, streams_, switcher_};
  Switcher switcher_{shares_, gpus_, sampler_};

  std::mutex starting_;
  int threads_ = 0;
  pid_t owner_ = 0;
  std::atomic<bool> is_exiting_{};
  Parking parking_ = Parking::kNo;
};

}  // namespace aliquot::compute
