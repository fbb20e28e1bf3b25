#pragma once

#include "compute/sampler.h"

namespace aliquot::compute {

// A stream whose work runs now, and the lane that follows it.
struct Target {
  CUstream stream;
  Lane::Key key;
  Lane* lane;
};

// Finds the lane of a stream, without asking the driver where it can: three questions at each launch would
// cost 4% of the launch. For that it is told of every capture, and of every stream and context that ends.
class Streams {
 public:
  Streams(const Memberships& shares, Pacers& pacers, Sampler& sampler)
      : shares_(shares), pacers_(pacers), sampler_(sampler) {}

  // Nothing for a stream that is capturing, or that the driver rejects.
  std::optional<Target> find(CUstream stream);

  // Call it before and after a stream or a context ends.
  void forget_handles() { ++epoch_; }

  template <class Visit>
  void for_each_lane(const Visit& visit, std::optional<CUdevice> only_on = std::nullopt) const {
    for (CUdevice device = 0; device < driver::kMostDevices; ++device) {
      const Pacer* pacer = only_on.value_or(device) == device ? pacers_[device].peek() : nullptr;
      for (Lane* lane = pacer != nullptr ? pacer->lanes() : nullptr; lane != nullptr; lane = lane->next)
        visit(*lane);
    }
  }

 private:
  std::optional<Target> ask_driver(CUstream stream);
  Lane* assign_lane(Lane::Key key);

  const Memberships& shares_;
  Pacers& pacers_;
  Sampler& sampler_;
  std::atomic<std::uint64_t> epoch_{1};
  std::array<std::atomic<Lane*>, 256> recent_lanes_{};
  std::mutex assigning_;
};

}  // namespace aliquot::compute
