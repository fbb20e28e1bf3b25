#pragma once

#include "share/limits.h"

namespace aliquot::compute {

// What a share's policy says of its time on one GPU.
struct Terms {
  Terms(const Limits& limits, const std::string& uuid)
      : priority(limits.priority),
        guarantee(limits.guarantee.on(uuid).value_or(0) / 100),
        ceiling(limits.compute.on(uuid).value_or(100) / 100),
        paused(limits.paused) {}

  Priority priority;
  double guarantee;  // a fraction, as is the next
  double ceiling;
  bool paused;
};

}  // namespace aliquot::compute
