#pragma once

#include "compute/sampler.h"

namespace aliquot::compute {

// The compute ceiling in one process.
class Ceiling {
 public:
  explicit Ceiling(const Memberships& shares) : shares_(shares) {}

  // Waits for the share's turn, makes the call, and follows the work that it submitted.
  CUresult run(const driver::Stream& stream, Call call);
  CUresult submit(Entry entry, CUstream stream, Call call);

  // Runs a call that may end the contexts that `is_affected` picks, and then asks whether it did.
  CUresult around_teardown(FunctionRef<bool(CUcontext)> is_affected, Call call,
                           FunctionRef<bool(CUresult)> has_ended,
                           std::optional<CUdevice> only_on = std::nullopt);

 private:
  static Lane::Key key_of(const driver::Stream& stream);
  Lane* find_lane(Lane::Key key);
  Lane* assign_lane(Lane::Key key);
  void mark(Lane* lane, Lane::Key key, CUstream stream, Entry entry);

  const Memberships& shares_;
  Pacers pacers_;
  Sampler sampler_{pacers_};
  std::array<std::atomic<Lane*>, 256> recent_lanes_{};
  std::mutex assigning_;
};

}  // namespace aliquot::compute
