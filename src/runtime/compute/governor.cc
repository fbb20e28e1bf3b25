#include "runtime/compute/governor.h"

#include <algorithm>

#include "base/bounded_lock.h"
#include "share/history.h"

namespace aliquot::compute {
namespace {

using layout::Control;

// Whatever the others publish, a process that waits for its turn runs for a moment every second.
constexpr Duration kLongestWait = 950ms, kRunWhenStarved = 2ms;

// How stale the list of neighbouring shares may be before it is scanned again. A launch waits for the scan,
// so it accepts the oldest list. A repeated notification may come from a share that is not on the list yet.
constexpr Duration kAgeAtLaunch = 1s, kAgeAtStep = scheduler::kTurn - 5ms, kAgeWhenNotifiedAgain = 5ms;

// How much work a process whose launches are held may have queued. A higher priority has to wait for it.
constexpr Duration kBacklogBelowPriority = 300us, kUsualBacklog = 2ms;

// The driver spends the rest of the time on switching between a share's busy processes. Limits count that
// time, since no other share can use it. The history counts only the time in which work ran.
constexpr double kLeftBySwitches = 0.915;

constexpr Duration kRetrySwitchAfter = 1ms;
constexpr Duration kCheckPolicyEvery = 250ms;

}  // namespace

Governor::Governor(const Memberships& shares, const std::string& uuid, Switch& work_switch, Notify notify)
    : shares_(shares), switch_(work_switch), notify_(notify), scheduler_(shares, uuid, std::move(notify)) {
  for (const auto& share : shares) meters_.emplace_back(*share, uuid);
  publish_control();
}

bool Governor::has_ceiling() const { return std::ranges::any_of(meters_, &Meter::has_ceiling); }

void Governor::publish_control() {
  const Control control = switch_.control();
  const Control published = is_unhooked() && control != Control::kPreempt ? Control::kNone : control;
  for (Meter& meter : meters_) meter.publish_control(published);
}

void Governor::charge(Duration extra, Time now) {
  const Duration busy = activity_.take_time(now) + extra;
  const Time since = std::max({std::exchange(clock_charged_at_, now), now - kCheckPolicyEvery,
                               std::min(unhooked_since_.load(), now)});
  for (Meter& meter : meters_) {
    meter.follow_policy(now);
    if (is_unhooked() && may_run_ && switch_.control() == Control::kPreempt)
      meter.charge_by_clock(since, scheduler_.is_contended(now), now);
    meter.charge(busy, scheduler_.is_contended(now), now);
  }
  const bool is_sliced = scheduler_.had_busy_sibling() && switch_.control() == Control::kPreempt;
  history::add_time(history::kGpuTime, is_sliced ? scaled(busy, kLeftBySwitches) : busy);
}

std::optional<ThrottleCause> Governor::check_limits(Time& until, Time now) {
  std::optional<ThrottleCause> cause;
  for (size_t level = 0; level < meters_.size(); ++level) {
    const bool is_paused =
        meters_[level].time_limits().paused || shares_[level]->state.are_launches_held(now);
    if (is_paused && parking_ == Parking::kNo) return ThrottleCause::kPause;
    const Meter::Decision decision = meters_[level].decide(scheduler_.is_contended(now), pause_late_by_, now);
    until = std::min(until, decision.until);
    if (decision.rests) cause = ThrottleCause::kCeiling;
    if (decision.has_begun) notify_(nullptr);
  }
  return cause;
}

bool Governor::lets_starved_run(bool is_waiting, Time& until, Time now) {
  if (!is_waiting) waiting_since_ = {};
  if (!is_waiting) return false;
  if (waiting_since_ == Time{}) waiting_since_ = now;
  if (now >= waiting_since_ + kLongestWait) waiting_since_ = starved_run_ends_ = now + kRunWhenStarved;
  until = std::min(until, now < starved_run_ends_ ? starved_run_ends_ : waiting_since_ + kLongestWait);
  return now < starved_run_ends_;
}

void Governor::apply(bool may_run, Time& until, Time now) {
  const bool changes = std::exchange(may_run_, may_run) != may_run;
  const Switch::Outcome outcome = switch_.set_running(may_run);
  if (!outcome.is_done) until = std::min(until, now + kRetrySwitchAfter);
  // A delay longer than a turn means that the process was stopped.
  const Duration late_by = changes ? std::min(outcome.late_by, scheduler::kTurn) : Duration{};
  if (changes && !may_run) pause_late_by_ = late_by;
  if (late_by > Duration{}) {
    scheduler_.note_late_switch(may_run, late_by, now);
    now += late_by;
    if (is_unhooked() && !may_run) {
      for (Meter& meter : meters_)
        meter.charge_by_clock(clock_charged_at_, scheduler_.is_contended(now), now);
    }
    clock_charged_at_ = now;
  }
  const bool preempts = switch_.control() == Control::kPreempt;
  const bool is_preempted = !may_run && preempts;
  if (is_preempted_.exchange(is_preempted) != is_preempted) scheduler_.show_busy(!is_preempted);
  activity_.set_preempted(is_preempted_, now);
  if (late_by > Duration{} && !may_run) charge({}, now);
  activity_.set_held(!may_run && !preempts, now);

  const bool is_bounded = scheduler_.contention() != Contention::kNone || has_ceiling();
  switch_.set_backlog(scheduler_.can_be_outranked() ? kBacklogBelowPriority
                      : is_bounded                  ? kUsualBacklog
                                                    : Duration::max());
  publish_control();
}

void Governor::decide(Time now) {
  const bool was_unhooked = is_unhooked();
  charge({}, now);
  const bool has_work = activity_.is_runnable() && !is_retired_ && parking_ != Parking::kUnlimited;
  // After a longer gap, the process was stopped or had no work.
  const Time since = now - decided_at_ <= scheduler::kLease ? std::min(decided_at_, now) : now;
  decided_at_ = now;
  Duration throttled{};  // in the innermost share
  for (Meter& meter : meters_) {
    if (cause_ && has_work) throttled = meter.note_throttled(*cause_, since, now);
    if (!cause_ && is_runnable_ && activity_.weight(now) < 1) meter.note_launch_bound(now - since);
  }
  history::add_time(history::kThrottled, throttled);

  // A process with no work is left running: the driver may need its channels for a call that is not hooked.
  const bool is_limited = (has_work || is_unhooked()) && !is_retired_;
  Time until =
      !is_limited ? Time::max() : now + (has_work || has_ceiling() ? scheduler::kTurn : kCheckPolicyEvery);
  cause_ = is_limited ? check_limits(until, now) : std::nullopt;

  const SchedulerClient::Decision turn =
      scheduler_.decide({has_work && !cause_, activity_.is_light(), activity_.weight(now)}, now);
  until = std::min(until, turn.until);
  const bool waits = has_work && !cause_ && !turn.may_run;
  if (!lets_starved_run(waits, until, now) && waits) cause_ = ThrottleCause::kTurns;
  apply(!cause_, until, now);

  is_runnable_ = activity_.is_runnable();
  wants_samples_ = activity_.is_runnable() && may_run_;
  due_ = until;
  if (is_unhooked() != was_unhooked) due_ = now;
}

void Governor::step(bool was_notified, Time now) {
  const std::scoped_lock lock(mutex_);
  if (!was_notified || now < notified_at_ + kAgeWhenNotifiedAgain)
    scheduler_.search_unless_within(was_notified ? kAgeWhenNotifiedAgain : kAgeAtStep, now);
  if (was_notified) notified_at_ = now;
  decide(now);
}

void Governor::announce_launch(Time now) {
  const std::scoped_lock lock(mutex_);
  if (activity_.is_runnable()) return;
  activity_.note_launch(now);
  scheduler_.search_unless_within(kAgeAtLaunch, now);
  decide(now);
  // If the list of neighbours is stale, step at once, so that a new share is not ignored for a whole turn.
  if (scheduler_.searched_at() + kAgeAtStep < now) due_ = now;
}

Duration Governor::sampling_interval(Time now) {
  const std::scoped_lock lock(mutex_);
  return activity_.interval(scheduler_.contention(), now);
}

void Governor::begin_sample(Time now) {
  const std::scoped_lock lock(mutex_);
  activity_.begin_sample(now);
}

void Governor::assume_busy(Time now) {
  const std::scoped_lock lock(mutex_);
  activity_.assume_busy(now);
}

void Governor::add_sample(const Sample& sample, Duration video, Time now) {
  const std::scoped_lock lock(mutex_);
  const auto state = [&] { return std::pair(activity_.is_runnable(), activity_.is_light()); };
  const auto before = state();
  const double part =
      scheduler_.share_sample(sample.is_busy && !is_preempted_, activity_.weight(now), has_ceiling(), now);
  activity_.refund(scheduler_.take_hand_over_time(now));
  activity_.add(sample, part, scheduler_.contention(), now);
  charge(video, now);
  // The first sample after a rest carries the video time of the whole rest.
  if (state() != before || video > 2 * kUsualInterval) decide(now);
}

// The caller is in the middle of a request to the kernel module, and holds locks of the driver's. So it must
// neither pause nor wait for a pause, and takes no lock.
void Governor::note_unhooked_work(Time now) {
  if (Time never; !unhooked_since_.compare_exchange_strong(never, now)) return;
  publish_control();
  due_ = now;
}

void Governor::set_parking(Parking parking, Time now) {
  const std::scoped_lock lock(mutex_);
  parking_ = parking;
  decide(now);
}

void Governor::let_run(Time now) {
  const std::scoped_lock lock(mutex_);
  Time until = now + scheduler::kTurn;
  apply(true, until, now);
  due_ = until;
}

void Governor::retire(Time now) {
  // A signal handler may call exit() on a thread that holds the lock.
  const auto lock = lock_within(mutex_, 1s);
  if (!lock) return;
  is_retired_ = true;
  decide(now);
}

bool Governor::is_elastic(size_t level) {
  const std::scoped_lock lock(mutex_);
  return meters_[level].time_limits().is_elastic();
}

void Governor::move_elastic_ceiling(size_t level,
                                    FunctionRef<double(const scheduler::TimeLimits&, bool)> target,
                                    Time now) {
  const std::scoped_lock lock(mutex_);
  meters_[level].move_elastic_ceiling(target(meters_[level].time_limits(), scheduler_.is_contended(now)),
                                      now);
}

}  // namespace aliquot::compute
