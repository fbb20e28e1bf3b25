#include "compute/sampler.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/log.h"
#include "base/thread.h"
#include "driver/gate.h"

namespace aliquot::compute {
namespace {

constexpr double kSpread = 0.75;  // of the mean interval, either way

// Waking takes some microseconds more.
constexpr Duration kMarkAllBeforeSample = 5us;

constexpr Duration kSleepAfterIdle = 20ms;

constinit std::atomic<Sampler*> started{};

}  // namespace

void Sampler::start() {
  if (owner_ != 0) return;
  woken_at_ = Clock::now();
  set_working(true);
  random_ = static_cast<std::uint64_t>(Clock::now().time_since_epoch().count());
  const auto body = [](void* self) -> void* {
    static_cast<Sampler*>(self)->run();
    return nullptr;
  };
  start_thread("aliquot", body, this);
  owner_ = getpid();
  if (started.exchange(this) == nullptr) std::atexit(stop_at_exit);
}

void Sampler::stop_at_exit() {
  Sampler& sampler = *started;
  if (sampler.owner_ != getpid()) return;  // A forked child has no such thread.
  sampler.exiting_ = true;
  sampler.wake_now();
  // Bounded, because the thread may be waiting for a driver call that another thread never leaves.
  for (const Time end = Clock::now() + 1s; !sampler.stopped_ && Clock::now() < end;) sleep_for(100us);
}

void Sampler::set_working(bool is_working) const {
  for (const auto& share : shares_) share->state.set_working(share->slot, is_working);
}

void Sampler::wake_now() {
  woken_at_ = Clock::now();
  if (asleep_.exchange(0) == 0) return;
  set_working(true);
  wake_sleepers(asleep_);
}

// From 0 to 1.
double Sampler::next_random() {
  random_ = random_ * 6364136223846793005 + 1442695040888963407;
  return static_cast<double>(random_ >> 40) / (1 << 24);
}

Duration Sampler::mean_interval() const {
  Duration mean = sampling_interval(1, true);
  for_each_pacer([&](const Pacer& pacer) { mean = std::min(mean, pacer.wanted_interval()); });
  return mean;
}

// Random, so that samples cannot fall into step with a periodic program.
Duration Sampler::next_interval() {
  return scaled(mean_interval(), 1 - kSpread + 2 * kSpread * next_random());
}

// A given moment is the likelier to fall in an interval the longer that is.
Duration Sampler::interval_in_progress() {
  Duration interval = next_interval();
  while (interval < scaled(mean_interval(), (1 + kSpread) * next_random())) interval = next_interval();
  return interval;
}

void Sampler::wait_for_sample(Duration interval) {
  Duration delay = Duration::max();
  for_each_pacer([&](const Pacer& pacer) { delay = std::min(delay, pacer.allowed_delay()); });
  const Time due = Clock::now() + delay + interval;
  for_each_pacer([&](Pacer& pacer) { pacer.expect_sample(due - kMarkAllBeforeSample, delay); });
  sleep_for(delay + interval);
}

void Sampler::sample_until_idle() {
  // As if it had been sampling all along, so that work after a rest is charged like any other.
  Duration interval = interval_in_progress();
  const Time start = woken_at_.load() - scaled(interval, next_random());
  for_each_pacer([&](Pacer& pacer) { pacer.start_sampling(start); });
  interval -= Clock::now() - start;

  std::int64_t submitted = 0;
  for (Time last_work = Clock::now(); Clock::now() - last_work < kSleepAfterIdle;
       interval = next_interval()) {
    wait_for_sample(interval);
    const driver::OwnPass pass;
    if (exiting_ || !pass) return;
    if (CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; !std::exchange(is_relaxed_, true))
      real::cuThreadExchangeStreamCaptureMode(&mode);
    const std::int64_t submitted_before = std::exchange(submitted, 0);
    bool has_work = false, must_rest = true;
    for_each_pacer([&](Pacer& pacer) {
      pacer.sample();
      submitted += pacer.submitted();
      has_work = has_work || pacer.has_work();
      must_rest = must_rest && pacer.is_in_debt(Clock::now());
    });
    if (has_work || submitted != submitted_before) {
      last_work = Clock::now();
    } else if (must_rest) {
      return;
    }
  }
}

void Sampler::sleep_until_work() {
  // A launch counts its work and then reads asleep_; this does the reverse, so one sees the other.
  asleep_ = 1;
  bool has_work = false;
  for_each_pacer([&](Pacer& pacer) {
    pacer.stop_sampling();
    has_work = has_work || pacer.has_work();
  });
  if ((has_work && !driver::gate.is_shut()) || exiting_) wake_now();
  if (asleep_ != 0) set_working(false);
  if (asleep_ == 0) set_working(true);  // A launch came in between.
  sleep_while(asleep_, 1);
}

void Sampler::run() {
  prctl(PR_SET_TIMERSLACK, 1000UL);  // nanoseconds; by default a sleep may last 50 us longer
  while (!exiting_) {
    try {
      sample_until_idle();
      sleep_until_work();
    } catch (const std::exception& error) {
      complain(error.what());
      woken_at_ = Clock::now();
    }
  }
  stopped_ = true;
}

}  // namespace aliquot::compute
