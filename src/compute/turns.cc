#include "compute/turns.h"

#include <algorithm>
#include <optional>
#include <tuple>

namespace aliquot::compute {
namespace {

// Ranks spin for each other through a switch, which makes it ten times as dear.
constexpr Duration kGangedTurn = 75ms;
constexpr Duration kStarvedTurn = 500us;
constexpr Duration kStarvedAfter = 850ms;
constexpr Duration kOverdueAfter = 100ms;
constexpr Duration kMostOwed = 1s;

// A share that comes back from idleness starts this far ahead, and no further.
constexpr Duration kOwedOnArrival = 50ms;
constexpr Duration kHeadStart = 5ms;

// How long time that was lent, or that was had by guarantee, is held against a share.
constexpr Duration kMemory = 100ms;
// A standing further than this from the others' has been written over, and starts again.
constexpr Duration kFurthest = 2s;

constexpr Duration kHelpingLead = 2 * kGangedTurn;

Grounds grounds_of(const Contender& share, Time now) {
  const Standing& standing = share.standing;
  if (std::max(standing.arrived_at, standing.turn_since) <= now - kStarvedAfter) return Grounds::kStarved;
  if (share.guarantee <= 0 || standing.owed_since > now) return Grounds::kFair;
  return standing.owed_since <= now - kOverdueAfter ? Grounds::kOverdue : Grounds::kOwed;
}

// Lower goes first.
auto order_of(const Contender& share, Time now) {
  const Grounds grounds = grounds_of(share, now);
  const Standing& standing = share.standing;
  const int urgency = grounds >= Grounds::kOverdue
                          ? 10 * static_cast<int>(grounds)
                          : 2 * static_cast<int>(share.priority) + static_cast<int>(grounds);
  Duration key = standing.owed_since.time_since_epoch();
  if (grounds == Grounds::kFair) key = standing.used;
  if (grounds == Grounds::kStarved) key = standing.turn_since.time_since_epoch();
  return std::tuple(-urgency, key, share.id);
}

Time end_of_turn(const Standing& standing) {
  if (standing.grounds == Grounds::kStarved) return standing.turn_since + kStarvedTurn;
  return standing.turn_since + (standing.is_ganged ? kGangedTurn : kTurn);
}

bool is_in_turn(const Contender& share, Time now) {
  // A neighbour may have read the clock a moment after this process did.
  return share.standing.turn_since < now + 1ms && now < end_of_turn(share.standing);
}

// A share with gaps would hold the GPU idle, so it has turns only by right.
bool takes_turns(const Contender& share, Time now) {
  return !share.has_gaps || grounds_of(share, now) != Grounds::kFair;
}

bool interrupts(const Contender& challenger, const Contender& holder, Time now) {
  if (holder.standing.grounds >= Grounds::kOverdue) return false;
  if (challenger.priority != holder.priority) return challenger.priority > holder.priority;
  // Or a share that works in short bursts would wait a whole turn for each.
  return challenger.standing.arrived_at > holder.standing.turn_since &&
         holder.standing.grounds == Grounds::kFair && order_of(challenger, now) < order_of(holder, now);
}

std::optional<Duration> least_used_beside(const Contender& self, Contenders others) {
  std::optional<Duration> least;
  for (const Contender& other : others) {
    if (other.priority != self.priority || other.has_gaps) continue;
    least = std::min(other.standing.used, least.value_or(Duration::max()));
  }
  return least;
}

void bring_into_range(Contender& self, Contenders others, Time now) {
  Standing& standing = self.standing;
  const Duration longest_rest = self.guarantee > 0 ? scaled(kFurthest, 1 / self.guarantee) : Duration{};
  if (standing.owed_since < now - kFurthest || standing.owed_since > now + longest_rest)
    standing.owed_since = now;
  standing.owed_since = std::max(standing.owed_since, self.guarantee > 0 ? now - kMostOwed : now);
  if (standing.arrived_at > now + 1ms) standing.arrived_at = now;
  if (standing.turn_since > now + 1ms) standing.turn_since = now - kGangedTurn;
  if (const std::optional<Duration> least = least_used_beside(self, others)) {
    if (std::chrono::abs(standing.used - *least) > kFurthest) standing.used = *least;
    standing.used = std::max(standing.used, *least - kMemory);
  }
}

}  // namespace

void arrive(Contender& self, Contenders others, Time now) {
  Standing& standing = self.standing;
  standing.arrived_at = now;
  standing.owed_since = std::max(standing.owed_since, now - kOwedOnArrival);
  if (const std::optional<Duration> least = least_used_beside(self, others)) {
    standing.used = std::clamp(standing.used, *least - kHeadStart, *least + kMemory);
  }
}

Ruling contend(Contender& self, Contenders others, Time now) {
  bring_into_range(self, others, now);
  const Contender* holder = nullptr;
  const Contender* first = nullptr;
  const auto each = [&](const auto& visit) {
    visit(self);
    std::ranges::for_each(others, visit);
  };
  each([&](const Contender& share) {
    const auto recency = [](const Contender& one) { return std::tie(one.standing.turn_since, one.id); };
    if (is_in_turn(share, now) && (holder == nullptr || recency(share) > recency(*holder))) holder = &share;
  });
  each([&](const Contender& share) {
    if (!takes_turns(share, now) || (holder != nullptr && !interrupts(share, *holder, now))) return;
    if (first == nullptr || order_of(share, now) < order_of(*first, now)) first = &share;
  });
  const Contender* winner = first != nullptr ? first : holder;
  if (winner == nullptr) return {.turn_ends = now};

  const Grounds grounds = winner == holder ? holder->standing.grounds : grounds_of(*winner, now);
  if (winner == &self && winner != holder) join_turn(self, now, grounds);
  Ruling ruling;
  ruling.holds_turn = winner == &self;
  const bool is_outranked = winner->priority > self.priority;
  const bool runs_beside =
      self.has_gaps && !is_outranked &&
      (grounds == Grounds::kFair || (grounds == Grounds::kOwed && winner->priority < self.priority));
  const bool overlaps = !ruling.holds_turn && grounds == Grounds::kFair && can_overlap(self, *winner);
  if (overlaps) self.standing.grounds = Grounds::kFair;  // Its own last turn is over.
  ruling.may_run = ruling.holds_turn || runs_beside || overlaps;
  const Duration least = least_used_beside(self, others).value_or(self.standing.used);
  ruling.may_help = ruling.may_run || (!is_outranked && self.standing.used < least + kHelpingLead);
  ruling.turn_ends = std::max(now, end_of_turn(winner->standing));
  return ruling;
}

void join_turn(Contender& self, Time turn_since, Grounds grounds) {
  self.standing.turn_since = turn_since;
  self.standing.grounds = grounds;
}

void charge(Contender& self, Contenders others, Duration time, Time now) {
  Standing& standing = self.standing;
  const bool by_guarantee = standing.grounds == Grounds::kOwed || standing.grounds == Grounds::kOverdue;
  // Nothing tells how much of the GPU a share really had while others ran too.
  const bool has_overlapped = !by_guarantee && std::ranges::any_of(others, [&](const Contender& other) {
    return can_overlap(self, other);
  });
  if (self.guarantee > 0 && !has_overlapped) {
    const Time met_until = standing.owed_since + scaled(time, 1 / self.guarantee);
    standing.owed_since =
        by_guarantee ? met_until : std::min(met_until, std::max(standing.owed_since, now + 2 * kMemory));
  }
  const std::optional<Duration> least = least_used_beside(self, others);
  const Duration used = standing.used + time;
  standing.used = by_guarantee && least ? std::min(used, std::max(standing.used, *least + kMemory)) : used;
}

}  // namespace aliquot::compute
