#pragma once

#include "base/environment.h"
#include "compute/streams.h"

namespace aliquot::compute {

// The compute ceiling in one process.
class Ceiling {
 public:
  explicit Ceiling(const Memberships& shares)
      : sampler_(shares, pacers_), streams_(shares, pacers_, sampler_) {}

  std::optional<Target> find(CUstream stream) { return streams_.find(stream); }

  // Waits for the share's turn, makes the call, and follows the work that it submitted.
  CUresult run(const Target& target, Call call);
  CUresult submit(Entry entry, CUstream stream, Call call);

  // Whether no work of this process is known to be unfinished.
  bool is_idle() const;

  CUresult begin_capture(CUstream stream, Call call);
  CUresult end_capture(CUstream stream, Call call);
  CUresult destroy_stream(CUstream stream, Call call);

  // Runs a call that may end the contexts that `is_affected` picks, and then asks whether it did.
  CUresult around_teardown(FunctionRef<bool(CUcontext)> is_affected, Call call,
                           FunctionRef<bool(CUresult)> has_ended,
                           std::optional<CUdevice> only_on = std::nullopt);

 private:
  CUresult call_blocking(Pacer& pacer, Call call);
  void mark(Target target, Entry entry, int launches);
  std::optional<Target> mark_tail(CUstream stream);

  bool launches_block_ = variable("CUDA_LAUNCH_BLOCKING") == "1";
  Pacers pacers_;
  Sampler sampler_;
  Streams streams_;
};

}  // namespace aliquot::compute
