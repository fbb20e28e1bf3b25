#pragma once

// A process's utilisation: its fraction of the GPU's time, averaged with weights that fade.

#include <algorithm>

#include "share/layout.h"

namespace aliquot {

// exp(-age / 300 ms), as a limit of powers, which spares every program from loading libm.
inline double fading(Duration age) {
  double weight = 1 / (1 + std::chrono::duration<double>(std::max(age, Duration{})) / 300ms / 64);
  for (int squaring = 0; squaring < 6; ++squaring) weight *= weight;
  return weight;
}

inline double load_of(const layout::Usage& usage, Time now) {
  const float load = usage.load;
  const Time at = usage.load_at;
  const bool is_sound = load > 0 && load < 1e6F && at >= Time{};  // Garbage would otherwise never fade.
  return is_sound ? load * fading(now - at) : 0;
}

inline void add_load(layout::Usage& usage, Duration busy, Time now) {
  usage.load = static_cast<float>(load_of(usage, now) + 1 - fading(busy));
  usage.load_at = now;
}

}  // namespace aliquot
