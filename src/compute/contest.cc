#include "compute/contest.h"

namespace aliquot::compute {
namespace {

// A turn survives a pause this long, such as that between two steps.
constexpr Duration kPause = 300us;
// A waiting launch asks again sooner than this.
constexpr Duration kStillWaiting = 2ms;

// How much work may be queued, which is how long the next share may have to wait after its turn begins.
constexpr Duration kRunAhead = 2ms;
// Beside a higher priority it is a small part of that share's bursts, which it delays.
constexpr double kPartOfBurst = 0.07;
constexpr Duration kLeastRunAhead = 300us;
constexpr Duration kLongestBurst = 50ms;

}  // namespace

Contest::Contest(Membership& share, const std::string& uuid)
    : share_(share),
      uuid_(uuid),
      id_(share_id(share.folder)),
      account_(share.state.account_for(uuid)),
      usage_(account_.usage[share.slot]),
      neighbours_(share.folder, uuid) {}

void Contest::read_others(Time now, bool needs_all) {
  claims_.clear();
  others_.clear();
  neighbours_.read(now, needs_all, claims_, others_);
  has_neighbours_ = neighbours_.any();
  has_active_neighbours_ = neighbours_.any_active();
}

// The share's other processes change the two sums too, so only the differences are added.
void Contest::save(const Standing& before, const Standing& after) {
  layout::Turns& turns = account_.turns;
  const auto add = [](std::atomic<std::int64_t>& sum, Duration old_value, Duration new_value) {
    if (std::chrono::abs(new_value - old_value) > kWish || !is_sane(Duration(sum))) {
      sum = new_value.count();  // a correction, which two processes may make at once
    } else if (new_value != old_value) {
      sum += (new_value - old_value).count();
    }
  };
  add(turns.used, before.used, after.used);
  add(turns.owed_since, before.owed_since.time_since_epoch(), after.owed_since.time_since_epoch());
  if (after.arrived_at != before.arrived_at) turns.arrived_at = after.arrived_at;
  if (after.grounds != before.grounds || after.turn_since != before.turn_since)
    turns.grounds = static_cast<std::int16_t>(after.grounds);
  if (after.turn_since != before.turn_since) {
    turns.is_ganged = after.is_ganged ? 1 : 0;
    turns.turn_since = after.turn_since;
  }
}

Contender Contest::announce_work(Time now) {
  const Terms terms(share_.limits(), uuid_);
  const auto had_work = [&](const layout::Usage& usage) { return has_wished(usage, now - kPause, now); };
  Contender self = contender_of(id_, terms, usage_.has_gaps != 0, standing_in(account_));
  if (std::ranges::none_of(std::span(account_.usage).first(share_.state.slots_used()), had_work)) {
    const Standing before = self.standing;
    const Duration last =
        std::clamp(usage_.wants_until.load(), before.arrived_at, before.arrived_at + kLongestBurst) -
        before.arrived_at;
    const Duration usual = std::clamp<Duration>(account_.turns.burst, 0ms, kLongestBurst);
    account_.turns.burst = usual + (last - usual) / 8;
    arrive(self, others_, now);
    save(before, self.standing);
  }
  usage_.wants_until = now + kWish;
  if (const auto whole = contender_in(account_, share_.state.slots_used(), terms, id_, now))
    self.has_gaps = whole->has_gaps;
  return self;
}

// Ranks that wait for each other need their turns together. They take them on one GPU, the same for all
// shares, as long as that one is shared.
const layout::Account* Contest::lead_account(Time now) const {
  if (neighbours_.any() && share_.state.are_gpus_coupled(now)) {
    const layout::Account* lead = share_.state.first_account_where(
        [&](const layout::Account& account) { return is_near(account.turns.contended_at, now, kWish); });
    if (lead != &account_) return lead;
  }
  return nullptr;
}

Duration Contest::run_ahead(const Contender& self) const {
  if (const std::optional<Duration> burst = neighbours_.shortest_burst_above(self.priority)) {
    return std::clamp(scaled(*burst, kPartOfBurst), kLeastRunAhead, kRunAhead);
  }
  const auto is_equal = [&](const Contender& other) {
    return other.priority == self.priority && !other.has_gaps && !can_overlap(self, other);
  };
  return neighbours_.any_guaranteed() || std::ranges::any_of(others_, is_equal) ? kRunAhead : Duration::max();
}

Turn Contest::rule(Contender& self, Time now) {
  const Standing before = self.standing;
  self.standing.is_ganged = share_.state.are_gpus_coupled(now);
  Ruling ruling = contend(self, others_, now);
  const layout::Account* lead = lead_account(now);
  if (lead != nullptr) {
    const Standing there = standing_in(*lead);
    ruling.may_run = ruling.holds_turn = ruling.may_help && lead->turns.may_run != 0;
    join_turn(self, ruling.holds_turn ? there.turn_since : before.turn_since, there.grounds);
  }
  save(before, self.standing);
  account_.turns.stands_aside = lead != nullptr && !ruling.may_run ? 1 : 0;
  if (neighbours_.any()) {
    account_.turns.contended_at = now;
    account_.turns.may_run = ruling.may_run ? 1 : 0;
  }
  held_turn_ = ruling.holds_turn;
  const bool is_brief = ruling.holds_turn && self.standing.grounds == Grounds::kStarved;
  return {ruling.may_run, ruling.may_help, is_brief ? Duration{} : run_ahead(self), ruling.turn_ends};
}

Turn Contest::ask(Time now, bool has_waited) {
  const std::scoped_lock lock(mutex_);
  neighbours_.search_if_due(now, share_.limits().priority, has_waited ? Duration{} : kOldestSearch);
  now = Clock::now();
  read_others(now, false);
  Contender self = announce_work(now);
  const Turn turn = rule(self, now);
  refused_at_ = turn.is_ours ? Time{} : now;
  return turn;
}

double Contest::look(const std::optional<Claim>& claim, Time now) {
  const std::scoped_lock lock(mutex_);
  neighbours_.search_if_due(now, share_.limits().priority);
  read_others(now, claim.has_value());  // A charge is divided among all who are busy.
  add_claims(account_, share_.state.slots_used(), Terms(share_.limits(), uuid_), share_.slot, claims_);
  return claim ? part_of_gpu(*claim, claims_) : 1;
}

// One process pays for the whole share, and only when none of them is busy.
bool Contest::pays_for_gaps(Time now) const {
  const auto wants = [&](const layout::Usage& usage) { return usage.wants_until.load() > now; };
  const auto is_busy = [&](const Claim& claim) { return claim.is_own_share && claim.busy_at > now - kWish; };
  return std::ranges::none_of(std::span(account_.usage).first(share_.slot), wants) &&
         std::ranges::none_of(claims_, is_busy);
}

Turn Contest::settle(bool has_work, bool has_gaps, Duration busy, Duration idle, Time now) {
  const std::scoped_lock lock(mutex_);
  usage_.has_gaps = has_gaps ? 1 : 0;
  const Terms terms(share_.limits(), uuid_);
  const bool is_waiting = refused_at_ > now - kStillWaiting;
  if (!has_work && !is_waiting) usage_.wants_until = std::min(usage_.wants_until.load(), now + kPause);

  Contender self = has_work ? announce_work(now) : contender_of(id_, terms, has_gaps, standing_in(account_));
  const Standing before = self.standing;
  // Gaps in its own turn are the share's to pay for, or it would fall behind its guarantee by itself.
  held_turn_ = held_turn_ && usage_.wants_until.load() > now;
  charge(self, others_, held_turn_ && pays_for_gaps(now) ? busy + idle : busy, now);
  save(before, self.standing);
  if (has_work && contender_in(account_, share_.state.slots_used(), terms, id_, now)) return rule(self, now);
  // The next launch must ask, so that the others hear of it at once.
  return {!neighbours_.any(), true, Duration::max(), now};
}

}  // namespace aliquot::compute
