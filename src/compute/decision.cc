#include "compute/decision.h"

#include <algorithm>
#include <utility>

#include "compute/allowance.h"

namespace aliquot::compute {
namespace {

// The debt that queued work is allowed to leave behind.
constexpr Duration kPlannedDebt = 2ms;
// Bounds the harm when launches turn out far longer than recent ones.
constexpr double kMostQueued = 128;

constexpr Duration kShortestStall = 2ms;
constexpr Duration kOverdraft = 20ms;
constexpr Duration kDeepestOverdraft = 100ms;
// Two ranks that are both past that would spin for each other in turn, each time for longer.
constexpr Duration kDeepestOverdraftInLongStall = 10s;
constexpr Duration kFollowFor = 5s;
constexpr std::int64_t kLongestLead = 1024;  // A stream queues no more, so a further lead is no collective.

constexpr Duration kRescueAfter = 250ms;
constexpr Duration kRescueFromWaitAfter = 5ms;

Duration time_to_earn(Duration amount, double rate) { return scaled(std::max(amount, Duration{}), 1 / rate); }

// Ranks lose a little at each start, so they rest longer and start less often.
Duration balance_to_resume(double rate, bool is_following) {
  return is_following ? 15ms : std::min<Duration>(4ms, scaled(20ms, rate));
}

// Counted from this process's last finished launch, which may have been what the other was waiting for.
Duration stalled_for(const GpuActivity& gpu, const Situation& situation) {
  return gpu.running_since ? gpu.seen_at - std::max(*gpu.running_since, situation.last_finish) : Duration{};
}

Duration unusually_long(const GpuActivity& gpu) {
  return std::clamp<Duration>(3 * gpu.launch_cost, kShortestStall, 50ms);
}

// Ranks with long kernels go deep into debt together, so the overdraft counts from the other's balance.
bool can_afford_to_help(const Situation& situation, const GpuActivity& other, const Habits& habits) {
  const Duration deepest =
      situation.now < habits.deep_overdraft_until ? kDeepestOverdraftInLongStall : kDeepestOverdraft;
  return situation.here.balance > std::max(std::min(other.balance, Duration{}) - kOverdraft, -deepest);
}

bool leads(const GpuActivity& other, const GpuActivity& here) {
  return other.position > here.position && other.position - here.position <= kLongestLead;
}

bool follows(const Situation& situation, const Habits& habits) {
  return std::ranges::any_of(situation.other_gpus, [&](const GpuActivity& other) {
    return leads(other, situation.here) && can_afford_to_help(situation, other, habits);
  });
}

std::optional<Decision> aid(const Situation& situation, Habits& habits) {
  if (situation.stream_head_since) return std::nullopt;
  for (const GpuActivity& other : situation.other_gpus) {
    const Duration stall = stalled_for(other, situation);
    const bool is_ahead = leads(other, situation.here);
    if (!situation.turn.may_help || stall < (is_ahead ? kShortestStall : unusually_long(other))) continue;
    if (stall >= kRescueAfter) habits.deep_overdraft_until = situation.now + kRescueAfter;
    if (!can_afford_to_help(situation, other, habits)) continue;
    // If the other is not ahead, the counts are out of step. They are taken to be level after this launch.
    return Decision{.position = is_ahead ? std::nullopt : std::optional(other.position - 1),
                    .coupled_until = situation.now + kFollowFor};
  }
  const bool is_stalled =
      situation.turn.may_help && stalled_for(situation.here, situation) >= unusually_long(situation.here);
  return is_stalled && situation.here.balance > -kOverdraft ? std::optional(Decision{}) : std::nullopt;
}

// A stall cannot be told from a long kernel. Waiting out the rest that is owed keeps long kernels to their
// ceiling. A launch in a stream that is free waits less, since it may be what a persistent kernel needs.
Duration patience(const Situation& situation, const Hold& hold, Time stall) {
  const Duration stalled_before = hold.watching_since - stall;
  if (!situation.here.running_since) return std::max(kRescueFromWaitAfter, stalled_before);
  if (situation.stream_head_since && *situation.stream_head_since <= hold.watching_since) {
    // Out of turn there is no rest to wait out, so it takes a stall that is long for this process.
    const Duration usual = situation.turn.is_ours ? Duration{} : 2 * situation.longest_launch;
    return std::max({kRescueAfter, hold.rest_owed, stalled_before, usual});
  }
  return std::max(kRescueAfter, std::min(hold.rest_owed, 2 * situation.longest_launch));
}

bool rescues(const Situation& situation, Hold& hold, Habits& habits) {
  std::optional<Time> stall = situation.here.running_since;
  // With nothing running, debt is paid by waiting, but a queue behind a wait does not shrink.
  if (!stall && situation.stream_is_waiting && situation.here.balance >= Duration{} && situation.turn.is_ours)
    stall = situation.stream_head_since;
  if (!stall) return false;

  const bool is_same_stall = *stall == habits.rescued_stall;
  if (is_same_stall && habits.rescues_left > 0) {
    --habits.rescues_left;
    return true;
  }
  if (const Time start = std::max(*stall, *hold.since); start != hold.watching_since) {
    hold.watching_since = start;
    hold.rest_owed = time_to_earn(-situation.here.balance, situation.rate);
  }
  if (situation.now - hold.watching_since < patience(situation, hold, *stall)) return false;
  habits.rescued_stall = *stall;
  habits.rescue_batch = is_same_stall ? std::min<std::int64_t>(2 * habits.rescue_batch, 1 << 30) : 1;
  habits.rescues_left = habits.rescue_batch - 1;
  return true;
}

Duration balance_that_counts(const Situation& situation, const Hold& hold) {
  Duration balance = situation.here.balance;
  // Holding the thread now would leave one GPU spinning for the next.
  if (situation.is_mid_round) balance += kOverdraft;
  const bool is_in_grace = !hold.since && situation.now < situation.grace_until;
  return is_in_grace ? std::max(balance, Duration{}) : balance;
}

Duration time_until_next_look(const Situation& situation, const Hold& hold) {
  const Time now = situation.now;
  if (situation.turn.run_ahead < 1ms && situation.turn.is_ours && now >= hold.rest_until) return 10us;
  if (situation.is_coupled) return 100us;
  if (now < hold.rest_until) return std::min<Duration>(hold.rest_until - now, 1ms);
  if (!situation.turn.is_ours) return std::clamp<Duration>(situation.turn.ends - now, 20us, 200us);
  return std::clamp<Duration>((now - *situation.stream_head_since) / 8, 100us, 1ms);
}

}  // namespace

std::int64_t queue_room(double rate, Duration balance, Duration launch_cost) {
  if (rate >= 1) return INT64_MAX;
  if (balance < Duration{}) return 0;
  // The share goes on earning while its queue runs, so a high ceiling needs hardly any bound.
  const double affordable =
      std::chrono::duration<double>(balance + kPlannedDebt) / std::max<Duration>(launch_cost, 1us);
  return static_cast<std::int64_t>(std::min(affordable, kMostQueued) / std::max(1 - rate, 1e-6));
}

std::int64_t queue_room(const Turn& turn, Duration launch_cost) {
  if (!turn.is_ours) return 0;
  if (turn.run_ahead == Duration::max()) return INT64_MAX;
  // With fewer than two, the GPU would idle between them.
  const std::int64_t fewest = turn.run_ahead > Duration{} ? 2 : 1;
  return std::clamp<std::int64_t>(turn.run_ahead / std::max<Duration>(launch_cost, 1us), fewest, 256);
}

bool is_awaited(const Situation& situation) {
  return !situation.stream_head_since &&
         std::ranges::any_of(situation.other_gpus, [&](const GpuActivity& other) {
           return leads(other, situation.here) && stalled_for(other, situation) >= kShortestStall;
         });
}

bool is_resting(const Situation& situation, Hold& hold) {
  const Time now = situation.now;
  const Duration balance = balance_that_counts(situation, hold);
  const bool is_full = situation.here.balance >= Allowance::kMostSaved;
  if (std::exchange(hold.rest_rate, situation.rate) != situation.rate || is_full) hold.rest_until = {};
  if (balance < Duration{} && now >= hold.rest_until) {
    const Duration wanted = balance_to_resume(situation.rate, situation.is_coupled);
    hold.rest_until = now + time_to_earn(wanted - balance, situation.rate);
  }
  return now < hold.rest_until;
}

Decision decide(const Situation& situation, Hold& hold, Habits& habits) {
  const std::int64_t room =
      std::min(queue_room(situation.rate, balance_that_counts(situation, hold), situation.launch_cost),
               queue_room(situation.turn, situation.launch_cost));
  const bool has_room = !situation.stream_head_since || situation.queued < room;
  if (!is_resting(situation, hold) && situation.turn.is_ours && has_room) return {};

  hold.since = hold.since.value_or(situation.now);
  if (situation.is_coupled && situation.turn.may_help && follows(situation, habits)) return {};
  if (const std::optional<Decision> aiding = aid(situation, habits)) return *aiding;
  if (rescues(situation, hold, habits)) return {};
  Decision waiting;
  waiting.wait = time_until_next_look(situation, hold);
  return waiting;
}

}  // namespace aliquot::compute
