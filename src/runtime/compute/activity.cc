#include "runtime/compute/activity.h"

#include <algorithm>
#include <utility>

namespace aliquot::compute {
namespace {

constexpr Duration kShortestInterval = 300us, kLongestInterval = 5ms;
// Steady work needs fewer samples, so the interval grows to 1/32 of its length so far. Its end is seen half
// an interval late, which adds 1.5% to its time.
constexpr int kPartOfSteady = 32;
// A query that meets a launch at the driver's lock costs the program about 50 us. So the interval also grows
// with the rate of launches, which keeps that near 1% of their time. The rate is an average over many
// samples, or the interval would depend on the state that it samples.
constexpr Duration kLaunchesAveragedOver = 20ms, kIntervalPerLaunch = 2us;

// A process stays runnable for a grace period after its last work. With no other share on the GPU that period
// is long, because waking the threads at every launch would cost more than it saves.
constexpr Duration kGraceAlone = 20ms;
constexpr Duration kGraceAmongEquals = 1ms;
// A high-priority share keeps the GPU through the gaps within a request. Longer requests have longer gaps, so
// the grace period is 1/16 of the request's length so far.
constexpr int kPartOfRequest = 16;
constexpr Duration kShortestGrace = 500us, kLongestGrace = 3ms;
constexpr Duration kGapWithinRequest = 5ms;

// A query this slow waits behind a launch that has found its stream's queue full.
constexpr Duration kBlockedQuery = 2ms;
// The sampler or the switcher updates the activity more often than this, unless the process is stopped.
constexpr Duration kLongestGap = 100ms;

// Lightness is evaluated over a window that fits in one turn. A measured weight is kept for long enough that
// the turns needed to measure it again cost other shares little.
constexpr Duration kWindow = 40ms;
constexpr Duration kMeasurementLasts = 1s;
constexpr double kLightBelow = 0.5;

}  // namespace

void Activity::advance(Time now) {
  const Duration gap = std::clamp<Duration>(now - advanced_to_, {}, kLongestGap);
  advanced_to_ = std::max(advanced_to_, now);
  if (is_preempted_) return;
  const bool is_blocked = sampling_since_ != Time{} && now - sampling_since_ > kBlockedQuery;
  if (!is_held_) window_.length += gap;
  if (!is_busy_ && !is_blocked) return;
  steady_for_ += gap;
  if (!is_held_) window_.busy += gap;
  time_ += scaled(gap, part_);
}

void Activity::note_launch(Time now) {
  if (!is_runnable_) {
    advance(now);
    evaluate_window(now);
    is_runnable_ = true;
    if (now - active_at_ > kGapWithinRequest) active_since_ = now;
  }
  active_at_ = now;
}

void Activity::evaluate_window(Time now) {
  if (window_.length < kWindow) return;
  const Window window = std::exchange(window_, {});
  const double busy = std::chrono::duration<double>(window.busy) / window.length;
  const bool was_alone = 8 * window.shared <= window.samples;
  if (busy >= kLightBelow) {
    if (was_alone) measured_until_ = {};
    is_light_ = now < measured_until_;
    return;
  }
  is_light_ = true;
  // Only a process that launches continuously gets a weight. A process that has merely been idle may be about
  // to fill the GPU.
  if (was_alone && window.launching > window.length * 3 / 4) {
    weight_ = std::max(busy, 0.1);
    measured_until_ = now + kMeasurementLasts;
  }
}

Duration Activity::interval(Contention contention, Time now) const {
  if (contention == Contention::kNone)
    return std::clamp(std::max(steady_for_ / kPartOfSteady, scaled(kIntervalPerLaunch, recent_launches_)),
                      kUsualInterval, kLongestInterval);
  // Sample short bursts more often, or waiting shares would lose as much time again before the end is seen.
  if (contention < Contention::kEquals) return kUsualInterval;
  return std::clamp((now - active_since_) / kPartOfRequest, kShortestInterval, kUsualInterval);
}

Duration Activity::grace(Contention contention, Time now) const {
  if (contention != Contention::kOutranksOthers)
    return contention == Contention::kNone ? kGraceAlone : kGraceAmongEquals;
  return std::clamp((now - active_since_) / kPartOfRequest, kShortestGrace, kLongestGrace);
}

void Activity::begin_sample(Time now) {
  advance(now);
  sampling_since_ = now;
}

void Activity::assume_busy(Time now) {
  advance(now);
  is_busy_ = true;
}

void Activity::add(const Sample& sample, double part, Contention contention, Time now) {
  advance(now);
  sampling_since_ = {};
  is_busy_ = sample.is_busy;
  if (!sample.is_busy)
    steady_for_ = sample.has_launched ? std::min<Duration>(steady_for_, 200ms) * 7 / 8 : Duration{};
  const std::chrono::duration<double> gap = now - std::exchange(sampled_at_, now);
  recent_launches_ = recent_launches_ * std::max(1 - gap / kLaunchesAveragedOver, 0.0) + sample.launches;
  part_ = part;
  ++window_.samples;
  if (sample.has_launched) window_.launching += std::max(interval(contention, now), kUsualInterval);
  window_.shared += part < 1 ? 1 : 0;
  evaluate_window(now);

  if (sample.is_busy || sample.has_launched) {
    note_launch(now);
  } else if (!is_preempted_ && !is_held_ && now - active_at_ >= grace(contention, now)) {
    is_runnable_ = false;
    time_ = std::max(time_, Duration{});
  }
}

void Activity::set_preempted(bool is_preempted, Time now) {
  if (is_preempted == is_preempted_) return;
  advance(now);
  is_preempted_ = is_preempted;
  if (is_preempted) return;
  // Work has queued up during the pause. Assume that it runs, or a short turn would seem to use nothing.
  is_busy_ = true;
  active_at_ = now;
  if (!is_light_) window_ = {};
}

void Activity::set_held(bool is_held, Time now) {
  if (is_held == is_held_) return;
  advance(now);
  is_held_ = is_held;
  active_at_ = now;
}

Duration Activity::take_time(Time now) {
  advance(now);
  return time_ > Duration{} ? std::exchange(time_, {}) : Duration{};
}

}  // namespace aliquot::compute
