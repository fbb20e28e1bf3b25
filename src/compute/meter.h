#pragma once

// Turns samples of "is my work pending?" into GPU time. Nothing here reads a clock or calls the driver.

#include <cstdint>
#include <optional>
#include <span>

#include "base/clock.h"

namespace aliquot::compute {

// A launch is pending for about this long before it runs, when it finds the GPU idle.
constexpr Duration kLaunchLatency = 3us;

// A process's statement that it has work on the GPU.
struct Claim {
  Time busy_at;
  Time running_since;
  float weight;
  bool is_own_share = false;
  bool is_concurrent = false;  // Its process is a client of MPS.
  bool is_leftover = false;    // Its share is out of turn. With MPS, its weight is then weight_of_leftover().
};

// The driver gives each process with work a time slice in turn, and a short queue ends its slice early.
float claim_weight(std::int64_t queued, Duration launch_cost);

// How likely a process that has work is the one in its time slice now, if it has finished no launch since the
// last sample, against one that has. `age` is how long it has had work and finished none.
float chance_without_progress(Duration age, Duration launch_cost);

// Under MPS, wide kernels keep narrow ones waiting for as long as they come. So work that is left from a turn
// counts for what it gets done: this part of an interval in which it `finished` so many launches.
float weight_of_leftover(std::int64_t finished, Duration interval, Duration age, Duration launch_cost);

// The mean time between samples. A share that is alone works for at most its ceiling's part of the time, so
// it takes about 800 a second under any ceiling. Turns need a closer watch.
Duration sampling_interval(double rate, bool is_alone);

// How much later than usual the next sample may come, because the queue should outlast that by far.
Duration delay_for_backlog(std::int64_t queued, Duration age, Duration launch_cost);

// The part of the GPU's time that went to a claim while the others were made. The driver's switches are
// charged only if the share causes them itself. The clients of MPS have one time slice, and divide it
// equally, but for work that is left from a turn.
double part_of_gpu(const Claim& own, std::span<const Claim> others);

class Meter {
 public:
  struct Sample {
    Time began;
    Time ended;
    std::optional<Time> running_since;  // nothing if no work was running
    std::int64_t finished;              // launches so far
    bool is_concurrent = false;
    Duration delay{};  // see delay_for_backlog()
  };

  // Starts the next interval, after a time without samples.
  void restart(Time from) { last_ended_ = from; }
  Time interval_start() const { return last_ended_; }

  // The GPU time to charge for the interval that a sample ends.
  Duration add(const Sample& sample, double part);

  // The recent GPU time of a launch. It starts high, so that nothing runs far ahead before it is measured.
  Duration launch_cost() const;

  // For each sample of a time in which the process launched as it liked: how full its queue was, from 0 to 1.
  void add_fullness(double fullness) {
    fullness_ += (fullness - fullness_) / 64;
    has_gaps_ = fullness_ < (has_gaps_ ? 0.75 : 0.55);
  }
  bool has_gaps() const { return has_gaps_; }

 private:
  Time last_ended_;
  bool was_busy_ = false;
  std::int64_t finished_ = 0;
  Duration recent_time_ = 4ms;
  double recent_launches_ = 0;
  double fullness_ = 1;
  bool has_gaps_ = false;
};

}  // namespace aliquot::compute
