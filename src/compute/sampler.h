#pragma once

#include <sys/types.h>

#include "base/lazy.h"
#include "compute/pacer.h"

namespace aliquot::compute {

using Pacers = std::array<Lazy<Pacer>, driver::kMostDevices>;

// A thread that samples every pacer at random intervals while any has work, and otherwise
// sleeps until the next launch. It stops at exit, before the driver's own exit handlers run.
class Sampler {
 public:
  Sampler(const Memberships& shares, const Pacers& pacers) : shares_(shares), pacers_(pacers) {}

  // Does nothing the second time. The caller keeps two threads from starting it at once.
  void start();

  // Call it after work has been counted in a pacer.
  void wake() {
    if (asleep_.load() != 0) [[unlikely]]
      wake_now();
  }

  const std::atomic<bool>& exiting() const { return exiting_; }

 private:
  static void stop_at_exit();
  void wake_now();
  void set_working(bool is_working) const;
  void run();
  void sample_until_idle();
  void sleep_until_work();
  double next_random();
  Duration mean_interval() const;
  Duration next_interval();
  Duration interval_in_progress();
  void wait_for_sample(Duration interval);

  template <class Visit>
  void for_each_pacer(const Visit& visit) const {
    for (const Lazy<Pacer>& slot : pacers_) {
      if (Pacer* pacer = slot.peek()) visit(*pacer);
    }
  }

  const Memberships& shares_;
  const Pacers& pacers_;
  pid_t owner_ = 0;
  std::atomic<std::uint32_t> asleep_{};
  std::atomic<Time> woken_at_{};
  std::atomic<bool> exiting_{};
  std::atomic<bool> stopped_{};
  bool is_relaxed_ = false;
  std::uint64_t random_ = 0;
};

}  // namespace aliquot::compute
