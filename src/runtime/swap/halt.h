#pragma once

#include <array>
#include <numeric>

#include "runtime/compute/limiter.h"
#include "runtime/swap/swappable_memory.h"

namespace aliquot::park {

// Holds this process's CUDA calls back and waits until its work has ended, so that its memory can leave the
// GPU. That memory stays charged to the quota until the process goes on.
class Halt {
 public:
  // How long work may take to end. Shorter attempts come first, and a second covers the pauses between them.
  static constexpr Duration kLongestDrain = 20s;
  static constexpr std::array<Duration, 7> kAttempts{100ms,  200ms,  400ms,        800ms,
                                                     1600ms, 3200ms, kLongestDrain};
  static constexpr Duration kLongestHalt = std::accumulate(kAttempts.begin(), kAttempts.end(), Duration{1s});

  Halt(compute::Limiter& limiter, memory::Quota& quota, SwappableMemory& memory)
      : limiter_(limiter), quota_(quota), memory_(memory) {}

  // Whether the work ends under the share's limits, or runs on also if the share is paused.
  enum class Work { kLimited, kReleased };

  // False, with the process running, if `is_still_wanted` becomes false first. Throws if the work does not
  // end.
  bool begin(Work work, FunctionRef<bool()> is_still_wanted);
  // Also keeps Aliquot's own threads, and the program's queries, away from the driver.
  void shut(FunctionRef<void()> while_waiting);
  void end();

  bool is_halted() const { return is_halted_; }

 private:
  bool drain(Work work, FunctionRef<bool()> is_still_wanted);
  void settle_memory();

  compute::Limiter& limiter_;
  memory::Quota& quota_;
  SwappableMemory& memory_;
  bool is_halted_ = false;
};

}  // namespace aliquot::park
