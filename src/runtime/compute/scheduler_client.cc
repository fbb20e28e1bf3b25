#include "runtime/compute/scheduler_client.h"

#include <algorithm>

#include "share/paths.h"

namespace aliquot::compute {
namespace {

using layout::Gang;
using layout::Usage;

// Another share cannot change the futex word that a process waits on, so a notification can be missed. It is
// repeated after this long, and then with exponential backoff.
constexpr Duration kNotifyAgainAfter = 300us;
// Light processes take at most this fraction of the GPU from a busy one, as the driver's slices are equal.
constexpr double kMostForLight = 0.5;
// One that waits for each kernel takes far less than its weight, so the discount must be too small to lift a
// ceiling by much. On the simulator a ceiling of 30 gave up to 39 with the full discount, and 22 beside a
// process that does take its weight with none.
constexpr double kMostForLightUnderCeiling = 0.125;
// A discount for overlapping work. Without it, concurrent shares whose ceilings add up to 100 would be
// throttled alternately, and would hardly overlap.
constexpr double kChargedInOverlap = 0.98;
// One of the driver's time slices. After that a new holder's work runs, even if the last holder's still does.
constexpr Duration kLongestHandOver = 2ms;

std::uint32_t short_id(std::uint64_t id) { return static_cast<std::uint32_t>(id); }  // Ids are odd.

bool has_runnable_process(const layout::Account& account, size_t slots, Time now) {
  return std::ranges::any_of(std::span(account.usage).first(slots), [&](const Usage& usage) {
    return scheduler::is_runnable(read_usage(usage, now), now);
  });
}

}  // namespace

SchedulerClient::SchedulerClient(const Memberships& shares, std::string uuid, Notify notify)
    : uuid_(std::move(uuid)), notify_(std::move(notify)) {
  std::vector<std::string> folders, state_folders;
  for (const auto& share : shares) {
    layout::Account& account = share->state.account_for(uuid_);
    const std::uint32_t parent = own_.empty() ? 0 : short_id(own_.back().id);
    own_.push_back({*share, account, account.usage[share->slot], share_id(share->folder),
                    group_of(share->folder), parent});
    own_.back().usage.parent = parent;
    folders.push_back(share->folder);
  }
  for (size_t level = 0; level < folders.size(); ++level) {
    if (contains(state_folders, state_folder_of(folders[level]))) continue;
    state_folders.push_back(state_folder_of(folders[level]));
    neighbours_.push_back(std::make_unique<Neighbours>(folders[level], folders, uuid_));
  }
}

void SchedulerClient::search_unless_within(Duration age, Time now) {
  for (const auto& neighbours : neighbours_) neighbours->search_unless_within(age, now);
}

Time SchedulerClient::searched_at() const { return neighbours_.front()->searched_at(); }

// Rewrites all flags each time, so that corruption of the state does not last.
void SchedulerClient::set_flag(std::uint8_t flag, bool is_set) {
  flags_ = is_set ? flags_ | flag : flags_ & ~flag;
  for (Own& own : own_) own.usage.flags = flags_ | (&own == &own_.back() ? Usage::kInnermost : 0);
}

void SchedulerClient::publish(const Demand& demand, Time now) {
  const bool arrives = demand.is_runnable && !is_runnable_;
  if (arrives) runnable_since_ = now;
  set_flag(Usage::kLight, demand.is_light);
  set_flag(Usage::kAsksHighPriority,
           own_.size() > 1 && own_[1].share.limits(now).priority == Priority::kHigh);
  for (Own& own : own_) {
    // A share loses its turn once it has no runnable process, even if the last one was killed.
    if (demand.is_runnable && !has_runnable_process(own.account, own.share.state.slots_used(), now))
      own.account.scheduling.turn_since = Time{};
    own.usage.weight = static_cast<float>(demand.weight);
    own.usage.parent = own.parent;
    own.usage.arrived_at = runnable_since_;
    if (demand.is_runnable || is_runnable_)
      own.usage.lease_until = demand.is_runnable ? now + scheduler::kLease : now - 1ns;
  }
  is_runnable_ = demand.is_runnable;
}

void SchedulerClient::RunQueue::add(const scheduler::ShareSnapshot& snapshot,
                                    const Neighbours::Share* share) {
  candidates.push_back(snapshot.candidate);
  is_running.push_back(snapshot.is_running);
  shares.push_back(share);
}

// Level 0 has the outermost shares. The last level has the shares nested in this process's innermost share,
// which compete with the processes that are directly in it.
SchedulerClient::RunQueue SchedulerClient::read_level(size_t level, Time now) {
  RunQueue queue;
  const std::uint32_t parent = level == 0 ? 0 : short_id(own_[level - 1].id);
  if (level < own_.size()) {
    Own& own = own_[level];
    queue.charged_at = own.account.scheduling.charged_at;
    scheduler::ShareSnapshot snapshot = scheduler::snapshot_of(
        own.read(now), scheduler::TimeLimits(own.share.limits(now), uuid_), parent, now);
    snapshot.candidate.id = own.id;
    snapshot.candidate.group = own.group;
    queue.add(snapshot, nullptr);
  }
  if (level > 0) {
    const Own& outer = own_[level - 1];
    queue.add(scheduler::snapshot_of_innermost(outer.read(now), now), nullptr);
  }
  for (const auto& neighbours : neighbours_) {
    for (const Neighbours::Share& share : neighbours->shares()) {
      if (level > 0 && !share.is_nested) continue;
      const std::optional<AccountSnapshot> account = share.state.read(uuid_, now);
      if (!account) continue;
      scheduler::ShareSnapshot snapshot = scheduler::snapshot_of(*account, share.time_limits, parent, now);
      snapshot.candidate.id = share.id;
      snapshot.candidate.group = share.group;
      if (snapshot.is_present) queue.add(snapshot, level == 0 ? &share : nullptr);
    }
  }
  return queue;
}

void SchedulerClient::note_contention(const RunQueue& queue, bool is_outermost, Time now) {
  const scheduler::Candidate& self = queue.candidates.front();
  for (const scheduler::Candidate& other : std::span(queue.candidates).subspan(1)) {
    // Between groups, only the priority of a share that is a group by itself counts.
    const auto priority_of = [&](const scheduler::Candidate& share) {
      return !is_outermost || self.group == other.group || share.group == 0 ? share.priority
                                                                            : Priority::kNormal;
    };
    if (other.id != 0) contention_ = std::max(contention_, Contention::kIdle);
    if (other.id != 0 && priority_of(other) > priority_of(self)) can_be_outranked_ = true;
    if (!other.is_runnable) continue;
    contended_until_ = now + 2 * scheduler::kLease;
    contention_ = std::max(contention_, priority_of(other) < priority_of(self) ? Contention::kOutranksOthers
                                                                               : Contention::kEquals);
  }
}

scheduler::Plan SchedulerClient::plan_and_charge(size_t level, RunQueue& queue, Time now) {
  const scheduler::Candidate& self = queue.candidates.front();
  scheduler::Plan plan = level == 0
                             ? scheduler::plan_gpu(queue.candidates, self.id, now)
                             : scheduler::plan_level(queue.candidates, own_[level - 1].service, self.id, now);
  if (level == own_.size()) return plan;
  Own& own = own_[level];
  scheduler::store_charges(own.account.scheduling, queue.charged_at, self);
  own.usage.group_virtual_time = self.group_virtual_time;
  own.usage.group_service = self.group_service;
  own.service = self.service;
  return plan;
}

// Returns whether this level lets the process run.
bool SchedulerClient::decide_level(size_t level, bool may_take_turn, Decision& decision, Time now) {
  RunQueue queue = read_level(level, now);
  const scheduler::Plan plan = plan_and_charge(level, queue, now);
  const scheduler::Candidate& self = queue.candidates.front();
  note_contention(queue, level == 0, now);

  if (level < own_.size()) {
    layout::Scheduling& scheduling = own_[level].account.scheduling;
    const bool holds = may_take_turn && plan.holder == 0;
    const bool begins = holds && plan.is_new_turn;
    if (begins) {
      scheduling.charged_at = now;
      scheduling.reason = plan.reason;
    }
    if (begins || !holds) scheduling.turn_since = begins ? now : Time{};
    if (holds) decision.until = std::min(decision.until, scheduling.turn_since.load() + scheduler::kTurn);
  }

  const bool is_contended =
      std::ranges::count(queue.candidates, true, &scheduler::Candidate::is_runnable) > 1;
  if (level == 0) {
    publish_gang_state(!self.is_runnable || !is_contended ? Gang::kNone
                       : plan.runs[0]                     ? Gang::kHolds
                                                          : Gang::kWaits);
    co_running_.clear();
    if (!is_running_) begin_hand_over(queue, plan, now);
  }
  for (size_t index = 1; index < queue.candidates.size(); ++index) {
    if (!queue.candidates[index].is_runnable) continue;
    if (level == 0 && plan.runs[index]) co_running_.push_back(queue.candidates[index].id);
    if (may_take_turn && plan.runs[index] != queue.is_running[index])
      lagging_shares_.push_back(queue.shares[index]);
  }
  // A newly runnable share can preempt a turn only after kShortestTurn, so decide again then.
  if (!plan.runs[0] && now < runnable_since_ + scheduler::kShortestTurn)
    decision.until = std::min(decision.until, runnable_since_ + scheduler::kShortestTurn);
  // Keep running until the next holder has started, since it may be slow to wake, or stopped.
  const bool is_handed_over = !plan.holder || *plan.holder == 0 || queue.is_running[*plan.holder];
  return plan.runs[0] || (is_running_ && !is_handed_over);
}

void SchedulerClient::begin_hand_over(const RunQueue& queue, const scheduler::Plan& plan, Time now) {
  last_holders_.clear();
  for (size_t index = 1; index < queue.candidates.size(); ++index) {
    if (plan.runs[0] && queue.is_running[index] && !plan.runs[index])
      last_holders_.push_back(queue.candidates[index].id);
  }
  hand_over_counted_to_ = now;
  hand_over_ends_ = now + kLongestHandOver;
}

Duration SchedulerClient::take_hand_over_time(Time now) {
  if (last_holders_.empty()) return {};
  const Time before = hand_over_counted_to_;
  for (const auto& neighbours : neighbours_) {
    for (const Neighbours::Share& share : neighbours->shares()) {
      const auto account = contains(last_holders_, share.id) ? share.state.read(uuid_, now) : std::nullopt;
      if (!account) continue;
      for (const ProcessUsage& usage : account->processes) {
        if (usage.control == layout::Control::kPreempt)
          hand_over_counted_to_ = std::max(hand_over_counted_to_, std::min(usage.load_at, hand_over_ends_));
      }
    }
  }
  if (now >= hand_over_ends_) last_holders_.clear();
  return hand_over_counted_to_ - before;
}

void SchedulerClient::follow_first_gpu(Time now) {
  const Own& own = own_.front();
  const size_t slots = own.share.state.slots_used();
  const layout::Account* first = own.share.state.first_account_where([&](const layout::Account& account) {
    return account.scheduling.gang_here != Gang::kNone && has_runnable_process(account, slots, now);
  });
  own.account.scheduling.gang =
      first != nullptr && first != &own.account ? first->scheduling.gang_here.load() : Gang::kNone;
}

void SchedulerClient::publish_gang_state(Gang state) {
  const Own& own = own_.front();
  if (own.account.scheduling.gang_here.exchange(state) != state && own.share.state.accounts().size() > 1)
    notify_(nullptr);
}

SchedulerClient::Decision SchedulerClient::decide(const Demand& demand, Time now) {
  // Charge the used part of the turn before publish() ends this process's lease, and cut what an idle share
  // is owed before publish() hides its idleness.
  const bool ends_idleness = demand.is_runnable && own_.front().usage.lease_until.load() < now &&
                             std::ranges::any_of(own_, [&](const Own& own) {
                               return own.share.limits(now).guarantee.on(uuid_).has_value();
                             });
  if ((is_running_ && !demand.is_runnable) || ends_idleness) {
    for (size_t level = 0; level < own_.size(); ++level) {
      RunQueue queue = read_level(level, now);
      plan_and_charge(level, queue, now);
    }
  }
  publish(demand, now);
  follow_first_gpu(now);
  contention_ = Contention::kNone;
  can_be_outranked_ = false;
  lagging_shares_.clear();

  Decision decision;
  bool may_take_turn = true;
  for (size_t level = 0; level <= own_.size(); ++level) {
    decision.may_run = decide_level(level, may_take_turn, decision, now) && decision.may_run;
    may_take_turn = decision.may_run || !demand.is_runnable;
  }
  is_running_ = decision.may_run && demand.is_runnable;
  set_flag(Usage::kRunning, is_running_);
  if (demand.is_runnable) decision.until = std::min(decision.until, now + scheduler::kTurn);

  if (lagging_shares_.empty()) {
    lagging_since_ = next_notify_ = {};
    return decision;
  }
  if (lagging_since_ == Time{}) lagging_since_ = now;
  if (now >= next_notify_) {
    for (const Neighbours::Share* share : lagging_shares_) notify_(share);
    next_notify_ = now + std::max(kNotifyAgainAfter, now - lagging_since_);
  }
  if (now < lagging_since_ + scheduler::kTurn) decision.until = std::min(decision.until, next_notify_);
  return decision;
}

void SchedulerClient::note_late_switch(bool was_resume, Duration late_by, Time now) {
  if (was_resume) hand_over_counted_to_ = now + late_by;  // The process is charged only from then on.
  for (Own& own : own_) {
    layout::Scheduling& scheduling = own.account.scheduling;
    if (was_resume) {
      if (scheduling.turn_since.load() != Time{}) scheduling.charged_at = now + late_by;
      continue;
    }
    const scheduler::TimeLimits time_limits(own.share.limits(now), uuid_);
    scheduler::Candidate charged =
        scheduler::snapshot_of(own.read(now), time_limits, own.parent, now).candidate;
    // Of the share's processes that were late together, each charges only what the others have not.
    const Time until = now + late_by;
    const Duration more = until - std::clamp(charged.charged_at, now, until);
    scheduler::add_turn_time(charged, more, 1);
    scheduler::store_charges(scheduling, std::exchange(charged.charged_at, until), charged);
    own.usage.group_virtual_time = charged.group_virtual_time + more;
    own.usage.group_service = charged.group_service + more;
  }
}

void SchedulerClient::show_busy(bool is_busy) { set_flag(Usage::kBusy, is_busy); }

double SchedulerClient::share_sample(bool is_busy, double weight, bool has_ceiling, Time now) {
  show_busy(is_busy);
  if (!is_busy) return 1;
  const Own& own = own_.front();
  scheduler::Load siblings, others;
  for (const Usage& usage : std::span(own.account.usage).first(own.share.state.slots_used())) {
    if (&usage != &own.usage) siblings.add(read_usage(usage, now), now);
  }
  for (const auto& neighbours : neighbours_) {
    for (const Neighbours::Share& share : neighbours->shares()) {
      const auto account = contains(co_running_, share.id) ? share.state.read(uuid_, now) : std::nullopt;
      if (!account) continue;
      for (const ProcessUsage& usage : account->processes) others.add(usage, now);
    }
  }

  // The busy processes of one share split the time, so that the share is charged only once.
  const double in_share = 1 + siblings.heavy + siblings.light;
  had_busy_sibling_ = in_share > 1;
  if (others.heavy + others.light == 0) return 1 / in_share;
  if (weight < 1) return others.heavy > 0 ? weight : 1 / (in_share + others.light);
  const double for_light =
      std::min(others.light_weight, has_ceiling ? kMostForLightUnderCeiling : kMostForLight);
  return kChargedInOverlap * (1 - for_light) / (in_share + others.heavy);
}

}  // namespace aliquot::compute
