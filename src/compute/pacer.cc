#include "compute/pacer.h"

namespace aliquot::compute {
namespace {

// Past this many, an empty lane is reused for a new stream.
constexpr int kLanesToKeep = 64;

constexpr Duration kAssumedLaunch = 10ms;
constexpr Duration kShortLaunch = 20us;

std::vector<Seat> seats_in(const Memberships& shares, const std::string& uuid) {
  std::vector<Seat> seats;
  for (const auto& share : shares) seats.emplace_back(*share, uuid);
  return seats;
}

}  // namespace

Pacer::Pacer(const Memberships& shares, CUdevice device, const std::string& uuid)
    : device_(device),
      seats_(seats_in(shares, uuid)),
      has_ceiling_(
          std::ranges::any_of(seats_, [](const Seat& seat) { return seat.allowance().has_value(); })),
      launch_cost_(Meter().launch_cost()),
      neighbours_(*shares.front(), seats_.front().account(), uuid) {
  meter_.restart(Clock::now());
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
    if (!seat.allowance()) return Duration::max();
    const Duration balance = seat.allowance()->balance(now);
    const double rate = seat.allowance()->rate();
    return scaled(balance, 1 / (balance < Duration{} ? rate : 1 - rate));
  });
}

std::int64_t Pacer::room_at(Time now) {
  const Allowance& allowance = *tightest_seat(now).allowance();
  return queue_room(allowance.rate(), allowance.balance(now), launch_cost_);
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
  situation.debt_noticed = debt_noticed_;
  if (const std::optional<Lane::Head> head = lane.head(); head && situation.queued > 0) {
    situation.stream_head_since = head->since;
    situation.stream_is_waiting = head->entry == Entry::kWait;
  }
  return situation;
}

void Pacer::wait(Lane& lane, bool is_mid_round, const std::atomic<bool>& exiting) {
  Hold hold;
  while (!exiting) {
    Situation situation = observe(lane);
    situation.is_mid_round = is_mid_round;
    Seat& seat = tightest_seat(situation.now);
    seat.describe(situation);
    std::unique_lock lock(habits_mutex_);
    const Decision decision = decide(situation, hold, habits_);
    lock.unlock();
    if (decision.position) seat.take_position(*decision.position);
    if (decision.goes()) {
      room_ = room_at(situation.now);
      return;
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
  return tally_.queued() > 0 || blocking_launches_ > 0 || Clock::now() < assumed_busy_until_.load();
}

// A sample judges the launches just before it one by one. And long kernels need marks to show progress,
// while their cost is nothing beside the kernel's.
void Pacer::expect_sample(Time at) { mark_all_from_ = launch_cost_.load() < kShortLaunch ? at : Time{}; }

void Pacer::start_sampling(Time from) { meter_.restart(from); }

void Pacer::stop_sampling() {
  room_ = 0;  // Nothing keeps it current now, while the share's other processes may spend.
  neighbours_.forget();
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

void Pacer::sample() {
  Meter::Sample sample{};
  sample.began = Clock::now();
  sample.running_since = poll_running_since();
  sample.finished = tally_.finished;
  const Time now = sample.ended = Clock::now();
  if (!sample.running_since && now < assumed_busy_until_.load()) sample.running_since = now;

  std::optional<Claim> claim;
  if (sample.running_since)
    claim = {now, *sample.running_since, claim_weight(tally_.queued(), launch_cost_), true};
  const Time since = meter_.interval_start();
  const Duration busy = meter_.add(sample, claim ? part_of_gpu(*claim, neighbours_.claims(now)) : 1);
  launch_cost_ = meter_.launch_cost();

  const bool was_in_credit = has_ceiling_ && tightest_seat(since).allowance()->balance(since) >= Duration{};
  for (Seat& seat : seats_) {
    seat.publish(claim, launch_cost_);
    if (busy > Duration{}) seat.charge(busy, since, now);
    if (claim) claim->weight = 0;  // Neighbours read every share, and must count this process once.
  }
  if (!has_ceiling_) return;
  const bool is_in_debt = tightest_seat(now).allowance()->balance(now) < Duration{};
  if (was_in_credit && is_in_debt && busy > Duration{}) debt_noticed_ = now;
  room_ = room_at(now);
}

}  // namespace aliquot::compute
