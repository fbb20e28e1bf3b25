#include "compute/meter.h"

#include <algorithm>
#include <utility>

namespace aliquot::compute {
namespace {

constexpr Duration kTimeSlice = 2ms;
constexpr double kLeftBySwitches = 0.91;
// MPS starts each launch this much later than the bare driver does, and the GPU is idle meanwhile.
constexpr Duration kGapUnderMps = 500ns;
// Charged in full, concurrent shares whose ceilings add up to 100 would rest in turn, and hardly overlap.
constexpr double kChargedInOverlap = 0.98;

// An older claim is from a process that has been stopped or killed.
constexpr Duration kFreshFor = 10ms;

// After this long for each neighbour, a launch may be stuck on something other than the GPU.
constexpr Duration kLongLaunch = 100ms;

// A longer gap between samples means that this process was stopped, and its queue ran dry meanwhile.
constexpr Duration kLongestGap = 100ms;

// A poll this slow waited for a driver call that was itself waiting for the GPU.
constexpr Duration kBlockedPoll = 1ms;

constexpr float kLeastOfLeftover = 0.001F;
constexpr float kMostOfLeftover = 0.99F;

// A leftover's weight is its part beside one share that is in turn. A full one dates from its own turn.
// Work that only trickles uses room that the other leaves, and so takes far less from it than it gets done.
double weight_in_overlap(const Claim& claim, bool is_own) {
  if (!claim.is_leftover || claim.weight >= 1) return 1;
  const double part = is_own ? claim.weight : claim.weight * claim.weight;
  return part / (1 - part);
}

}  // namespace

float claim_weight(std::int64_t queued, Duration launch_cost) {
  const std::chrono::duration<float> backlog = launch_cost * std::max<std::int64_t>(queued, 1);
  return std::clamp(backlog / kTimeSlice, 0.01F, 1.0F);
}

float chance_without_progress(Duration age, Duration launch_cost) {
  // A launch takes about twice as long while it shares the GPU. Far beyond that, it is waiting for its slice.
  const float usual = std::chrono::duration<float>(2 * launch_cost) / std::max<Duration>(age, 1us);
  return 0.03F * std::clamp(usual * usual, 0.05F, 1.0F);
}

float weight_of_leftover(std::int64_t finished, Duration interval, Duration age, Duration launch_cost) {
  constexpr Duration kSeenToFinish = 300us;  // in most intervals
  const float done = std::chrono::duration<float>(finished * launch_cost) / std::max<Duration>(interval, 1us);
  if (launch_cost < kSeenToFinish) return std::clamp(done, kLeastOfLeftover, kMostOfLeftover);
  if (age > 2 * launch_cost) return kLeastOfLeftover;
  // Long kernels may run beside the next share's for all of its turn.
  return launch_cost < kTimeSlice ? kMostOfLeftover : 0.5F;
}

Duration sampling_interval(double rate, bool is_alone) {
  // A wake-up costs 10 to 25 us of CPU.
  constexpr Duration kShortest = 500us, kWithoutCeiling = 1250us;
  return is_alone ? std::max(scaled(kWithoutCeiling, rate), kShortest) : kShortest;
}

Duration delay_for_backlog(std::int64_t queued, Duration age, Duration launch_cost) {
  constexpr Duration kLeast = 500us, kMost = 2ms;
  // Then the launches are not like the recent ones, or one is stuck and others may have to help it.
  if (age > 2 * launch_cost) return {};
  const Duration delay = scaled(launch_cost, static_cast<double>(queued - 1) / 4);
  return delay < kLeast ? Duration{} : std::min(delay, kMost);
}

double part_of_gpu(const Claim& own, std::span<const Claim> others) {
  const auto is_sound = [&](const Claim& other) {
    return is_near(other.busy_at, own.busy_at, kFreshFor) && other.running_since >= Time{} &&
           other.weight > 0;
  };
  const Duration long_launch = kLongLaunch * std::ranges::count_if(others, is_sound);
  const auto is_long = [&](const Claim& claim) { return claim.busy_at - claim.running_since > long_launch; };
  double sliced = own.is_concurrent ? 0 : own.weight, together = own.is_concurrent ? own.weight : 0;
  double useful = 1, overlap = weight_in_overlap(own, true);
  for (const Claim& other : others) {
    // Sharing the charge with another share that is merely stuck would lift this one's ceiling.
    if (!is_sound(other) || (!other.is_own_share && is_long(other) && !is_long(own))) continue;
    (other.is_concurrent ? together : sliced) += std::min(other.weight, 1.0F);
    const bool overlaps = own.is_concurrent && other.is_concurrent;
    if (overlaps) overlap += weight_in_overlap(other, false);
    // A turn is charged in full, however long the last one's work stays pending.
    if (other.is_own_share || (overlaps && (own.is_leftover || other.is_leftover))) continue;
    useful = std::min(useful, overlaps ? kChargedInOverlap : kLeftBySwitches);
  }
  together = std::min(together, 1.0);
  const double weight = own.is_concurrent ? together * weight_in_overlap(own, true) / overlap : own.weight;
  return useful * weight / (sliced + together);
}

Duration Meter::add(const Sample& sample, double part) {
  const Duration polling = std::min(sample.ended - sample.began, kLongestGap);
  const Duration gap = sample.began - last_ended_ + polling;
  Duration busy{};
  if (sample.running_since) {
    busy = *sample.running_since <= last_ended_ ? gap : std::min(gap, kLongestGap);
  } else if (was_busy_) {
    // What the last interval of a burst misses, the first one makes up for, but only at the usual length.
    busy = sample.delay / 2 + (polling > kBlockedPoll ? polling : Duration{});
  }
  const std::int64_t launches = sample.finished - std::exchange(finished_, sample.finished);
  if (sample.is_concurrent) busy -= launches * kGapUnderMps;
  busy = scaled(std::max(busy, Duration{}), part);
  last_ended_ = sample.ended;
  was_busy_ = sample.running_since.has_value();

  recent_time_ += busy;
  recent_launches_ += static_cast<double>(launches);
  if (recent_launches_ > 1024 || (recent_time_ > 16ms && recent_launches_ > 4)) {
    recent_time_ /= 2;
    recent_launches_ /= 2;
  }
  return busy;
}

Duration Meter::launch_cost() const {
  return scaled(recent_time_ + 500us, 1 / std::max(recent_launches_, 0.5));
}

}  // namespace aliquot::compute
