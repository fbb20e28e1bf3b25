// Turns samples of a process's work on one GPU into the GPU time to charge, and into the scheduler's inputs:
// runnable, light and weight. Nothing here reads a clock or calls the driver.
#pragma once

#include "base/clock.h"

namespace aliquot::compute {

// A wake-up costs 10 to 25 us of CPU, so this mean time between samples keeps it under 2% of a core.
constexpr Duration kUsualInterval = 1250us;

struct Sample {
  bool is_busy = false;         // The process has work on the GPU, running or waiting for a time slice.
  bool has_launched = false;    // The process has had such work since the last sample.
  bool has_unfinished = false;  // Some work is left, though it may be behind a copy or a wait.
  unsigned launches = 0;        // since the last sample
};

// Who else uses the GPU: no other share, only idle ones, runnable equals, or shares that this one outranks.
enum class Contention { kNone, kIdle, kEquals, kOutranksOthers };

class Activity {
 public:
  // Runnable from a launch until it has had no work for a short while.
  bool is_runnable() const { return is_runnable_; }
  void note_launch(Time now);

  // A light process leaves the GPU idle for most of the time that it may run.
  bool is_light() const { return is_light_; }
  // The fraction of the GPU that a light process really uses. Samples overstate that beside a busy process,
  // because its work is then pending all the time.
  double weight(Time now) const { return now < measured_until_ ? weight_ : 1; }

  // The mean time between samples.
  Duration interval(Contention contention, Time now) const;

  void begin_sample(Time now);
  void assume_busy(Time now);
  // `part` is the fraction of the busy time to charge to this process, since others may have work too.
  void add(const Sample& sample, double part, Contention contention, Time now);

  // A pre-empted process is charged nothing and stays runnable.
  void set_preempted(bool is_preempted, Time now);
  // A process also stays runnable while its launches are held.
  void set_held(bool is_held, Time now);

  // Takes time off the next charges. What is left of it lapses when the process has no more work.
  void refund(Duration time) { time_ -= time; }
  // The GPU time since the last call.
  Duration take_time(Time now);

 private:
  struct Window {
    Duration length{};
    Duration busy{};
    Duration launching{};
    int samples = 0;
    int shared = 0;
  };

  void advance(Time now);
  void evaluate_window(Time now);
  Duration grace(Contention contention, Time now) const;

  bool is_runnable_ = false;
  bool is_preempted_ = false;
  bool is_held_ = false;
  Time active_since_;
  Time active_at_;

  // The last sample's result holds until the next sample.
  bool is_busy_ = false;
  double part_ = 1;
  Time sampling_since_;
  Time advanced_to_;
  Duration time_{};
  Duration steady_for_{};  // busy time since the process was last idle, reduced at each short gap
  double recent_launches_ = 0;
  Time sampled_at_;

  Window window_;
  bool is_light_ = true;
  double weight_ = 1;
  Time measured_until_;
};

}  // namespace aliquot::compute
