#include "compute/pacer.h"

#include "driver/gate.h"

namespace aliquot::compute {
namespace {

// Past this many, an empty lane is reused for a new stream.
constexpr int kLanesToKeep = 64;

constexpr Duration kAssumedLaunch = 10ms;
constexpr Duration kShortLaunch = 20us;
// There, marks seem to cost GPU time too.
constexpr Duration kShortLaunchUnderMps = 50us;
// Launches this close are a burst. Streams that launch together are each that much slower, since their
// threads queue for the driver, so the gap grows with their number.
constexpr Duration kBurstGap = 20us;
constexpr int kMostStreamsOfBurst = 16;
// Between two looks of a held launch. For the rest of a longer time, the process was stopped.
constexpr Duration kLongestSleep = 50ms;

// Debt is noticed at a sample. Stopping at that very moment would charge each burst half a sample too much.
constexpr double kGrace = 0.75;  // of the interval

constinit thread_local Duration held_in_thread{};

}  // namespace

Duration time_held_in_this_thread() { return held_in_thread; }

Pacer::Pacer(const Memberships& shares, CUdevice device, const std::string& uuid)
    : device_(device), launch_cost_(Meter().launch_cost()), contest_(*shares.front(), uuid), video_(uuid) {
  for (const auto& share : shares) seats_.emplace_back(*share, uuid);
  meter_.restart(Clock::now());
}

bool Pacer::is_constrained() const {
  return contest_.has_neighbours() || std::ranges::any_of(seats_, &Seat::has_ceiling);
}

Duration Pacer::wanted_interval() const {
  const double rate = std::ranges::min_element(seats_, {}, &Seat::rate)->rate();
  return sampling_interval(rate, contest_.is_alone(Clock::now()));
}

// Returns whether any of the shares is paused.
bool Pacer::follow_policies() {
  for (Seat& seat : seats_) seat.follow_policy();
  return std::ranges::any_of(seats_, &Seat::is_paused);
}

Lane& Pacer::lane_for(Lane::Key key) {
  int count = 0;
  for (Lane* lane = lanes_; lane != nullptr; lane = lane->next, ++count) {
    if (lane->serves(key)) return *lane;
  }
  for (Lane* lane = lanes_; lane != nullptr; lane = lane->next) {
    if ((count >= kLanesToKeep || lane->context() == nullptr) && lane->try_reassign(key)) return *lane;
  }
  auto* lane = new Lane(*this, tally_, key);
  lane->next = lanes_;
  lanes_ = lane;
  return *lane;
}

// Of nested shares, the one with the longest rest owed or, if none is in debt, the least room.
Seat& Pacer::tightest_seat(Time now) {
  return *std::ranges::min_element(seats_, {}, [&](const Seat& seat) {
    if (!seat.has_ceiling()) return Duration::max();
    const Duration balance = seat.balance(now);
    return scaled(balance, 1 / (balance < Duration{} ? seat.rate() : std::max(1 - seat.rate(), 1e-6)));
  });
}

std::int64_t Pacer::room_at(Time now, const Turn& turn) {
  const Seat& seat = tightest_seat(now);
  return std::min(queue_room(seat.rate(), seat.balance(now), launch_cost_), queue_room(turn, launch_cost_));
}

Situation Pacer::observe(Lane& lane) {
  if (tally_.queued() > 0) {
    const driver::RelaxedCapture relaxed;
    for (Lane* each = lanes_; each != nullptr; each = each->next) each->poll();
  }
  Situation situation;
  situation.now = Clock::now();
  situation.queued = tally_.queued();
  situation.launch_cost = launch_cost_;
  situation.longest_launch = tally_.longest_launch;
  situation.last_finish = tally_.last_finish;
  situation.grace_until = grace_until_;
  if (const std::optional<Lane::Head> head = lane.head(); head && situation.queued > 0) {
    situation.stream_head_since = head->since;
    situation.stream_is_waiting = head->entry == Entry::kWait;
  }
  return situation;
}

void Pacer::count_wait(const Wait& wait, const Situation& situation) {
  held_in_thread += situation.now - wait.since;
  // While its earlier work runs, the share loses nothing.
  if (!wait.cause || situation.here.running_since) return;
  const Time from = std::max(wait.since, situation.now - kLongestSleep);
  for (Seat& seat : seats_) seat.note_throttled(*wait.cause, from, situation.now);
}

void Pacer::wait(Lane& lane, bool is_mid_round, const std::atomic<bool>& exiting) {
  Hold hold;
  std::optional<Wait> last_wait;
  while (!exiting) {
    const bool is_paused = follow_policies();
    Situation situation = observe(lane);
    situation.is_mid_round = is_mid_round;
    Seat& seat = tightest_seat(situation.now);
    seat.describe(situation);
    if (last_wait) count_wait(*last_wait, situation);
    last_wait = {situation.now, std::nullopt};
    if (is_paused) {
      room_ = 0;
      if (is_awaited(situation)) return;
      hold = {};
      last_wait->cause = ThrottleCause::kPause;
      driver::gate.sleep_outside(5ms);
      continue;
    }
    if (!is_resting(situation, hold)) situation.turn = contest_.ask(situation.now, hold.since.has_value());
    std::unique_lock lock(habits_mutex_);
    const Decision decision = decide(situation, hold, habits_);
    lock.unlock();
    if (decision.position) seat.take_position(*decision.position);
    if (decision.coupled_until) {
      for (Seat& each : seats_) each.couple_gpus_until(*decision.coupled_until);
    }
    if (decision.goes()) {
      room_ = situation.now < hold.rest_until ? 0 : room_at(situation.now, situation.turn);
      return;
    }
    if (situation.now < hold.rest_until) {
      last_wait->cause = ThrottleCause::kCeiling;
    } else if (!situation.turn.is_ours) {
      last_wait->cause = ThrottleCause::kTurns;
    } else {
      was_held_ = true;
    }
    sleep_for(decision.wait);
  }
}

void Pacer::assume_busy() {
  assumed_busy_until_ = std::max(assumed_busy_until_.load(), Clock::now()) + kAssumedLaunch;
}

void Pacer::begin_blocking_launch() {
  blocking_since_ = Clock::now();
  ++blocking_launches_;
}

bool Pacer::has_work() const {
  for (const Lane* lane = lanes_; lane != nullptr; lane = lane->next) {
    if (lane->has_tail()) return true;
  }
  return uses_video_ || tally_.queued() > 0 || blocking_launches_ > 0 ||
         Clock::now() < assumed_busy_until_.load();
}

// A sample judges the launches just before it one by one. And long kernels need marks to show progress,
// while their cost is nothing beside the kernel's.
void Pacer::expect_sample(Time at, Duration delay) {
  delay_ = delay;
  const Duration shortest_to_mark = contest_.is_concurrent() ? kShortLaunchUnderMps : kShortLaunch;
  mark_all_from_ = launch_cost_.load() < shortest_to_mark ? at : Time{};
  const Time recently = Clock::now() - kMostStreamsOfBurst * kBurstGap;
  int launching = 0;
  for (const Lane* lane = lanes_; lane != nullptr; lane = lane->next)
    launching += lane->last_launch() > recently ? 1 : 0;
  burst_gap_ = std::clamp(launching, 1, kMostStreamsOfBurst) * kBurstGap;
}

void Pacer::start_sampling(Time from) {
  meter_.restart(from);
  allowed_delay_ = {};
}

void Pacer::stop_sampling() {
  room_ = 0;  // Nothing keeps it current now, while the share's other processes may spend.
}

std::optional<Time> Pacer::poll_running_since() {
  std::optional<Time> oldest;
  if (blocking_launches_ > 0 && Clock::now() - blocking_since_.load() > 2 * kLaunchLatency)
    oldest = blocking_since_;
  for (Lane* lane = lanes_; lane != nullptr; lane = lane->next) {
    std::optional<Lane::Head> head = lane->poll();
    if (!head) head = lane->poll_tail();
    if (!head || head->entry != Entry::kWork || Clock::now() - head->submitted < kLaunchLatency) continue;
    oldest = std::min(head->since, oldest.value_or(Time::max()));
  }
  return oldest;
}

// Returns whether the process is launching continually.
bool Pacer::note_launches(double fullness) {
  std::int64_t launches = 0;
  for (const Lane* lane = lanes_; lane != nullptr; lane = lane->next) launches += lane->launches();
  const bool has_launched = std::exchange(launches_at_last_sample_, launches) != launches;
  samples_with_launches_ = has_launched ? std::min(samples_with_launches_ + 1, 2) : 0;
  const bool is_launching = samples_with_launches_ == 2;
  if (fullness > 0 || is_launching) meter_.add_fullness(fullness);
  return is_launching;
}

std::optional<Claim> Pacer::claim_for(const Meter::Sample& sample, float weight, Duration interval) {
  const std::int64_t finished = sample.finished - std::exchange(finished_at_last_sample_, sample.finished);
  if (!sample.running_since) return std::nullopt;
  const Time now = sample.ended;
  // With several streams, the oldest launch may be waiting for the process's own others.
  const Duration age = now - std::max(*sample.running_since, tally_.last_finish.load());
  Claim claim{now, *sample.running_since, weight, true, sample.is_concurrent, contest_.is_out_of_turn(now)};
  if (claim.is_concurrent && claim.is_leftover) {
    claim.weight = weight_of_leftover(finished, interval, age, launch_cost_);
  } else if (finished == 0) {
    claim.weight *= chance_without_progress(age, launch_cost_);
  }
  return claim;
}

void Pacer::sample() {
  Meter::Sample sample{};
  sample.delay = delay_;
  sample.began = Clock::now();
  // After a sleep the first query is slow, and a short kernel would always be over before it was answered.
  for (Lane* lane = lanes_; lane != nullptr; lane = lane->next) lane->poll();
  sample.running_since = poll_running_since();
  sample.finished = tally_.finished;
  sample.is_concurrent = contest_.is_concurrent();
  const Time now = sample.ended = Clock::now();
  if (!sample.running_since && now < assumed_busy_until_.load()) sample.running_since = now;

  // A queue that is kept short is refilled all through a time slice.
  const float weight = was_held_.exchange(false) ? 1 : claim_weight(tally_.queued(), launch_cost_);
  const Time since = meter_.interval_start();
  const Duration interval = std::clamp<Duration>(now - since, 0ms, 10ms);
  std::optional<Claim> claim = claim_for(sample, weight, interval);
  const double part = contest_.look(claim, now);
  const Duration busy = meter_.add(sample, part);
  launch_cost_ = meter_.launch_cost();
  // Beside another process, work is pending while it waits, so only its amount tells.
  const bool has_work = note_launches(!claim ? 0 : part < 1 ? weight : 1) || claim;

  // The video engines run beside the others, so their use counts against the ceiling and takes no turn.
  const double video = video_.fraction(now);
  uses_video_ = video > 0;
  const Duration charged = busy + scaled(interval, video);

  const bool is_paused = follow_policies();
  const bool was_in_debt = is_in_debt(since);
  for (Seat& seat : seats_) {
    seat.publish(claim, launch_cost_);
    if (charged > Duration{}) seat.charge(charged, since, now);
    if (claim) claim->weight = 0;  // Neighbours read every share, and must count this process once.
  }
  if (!was_in_debt && busy > Duration{} && is_in_debt(now))
    grace_until_ = now + scaled(wanted_interval(), kGrace);
  const Turn turn = contest_.settle(has_work, meter_.has_gaps(), busy, claim ? Duration{} : interval, now);
  room_ = is_paused ? 0 : room_at(now, turn);
  for (Seat& seat : seats_) seat.follow_card(contest_.has_active_neighbours(), now);
  const bool may_delay = claim && part == 1 && contest_.is_alone(now);
  allowed_delay_ =
      may_delay ? delay_for_backlog(tally_.queued(), now - claim->running_since, launch_cost_) : Duration{};
}

}  // namespace aliquot::compute
