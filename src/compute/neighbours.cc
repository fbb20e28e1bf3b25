#include "compute/neighbours.h"

#include <cerrno>

#include "base/log.h"
#include "compute/allowance.h"
#include "share/paths.h"
#include "share/policy.h"

namespace aliquot::compute {
namespace {

constexpr Duration kSearchEvery = 30ms;
constexpr Duration kActiveFor = 1s;
constexpr size_t kMostOpen = 128;  // The descriptors are the program's.
constexpr size_t kMostOpenInProcess = 256;
constexpr size_t kMostOpenIdle = 16;  // Each costs a read at every sample.
constexpr size_t kSmallestCrowd = 9;
constexpr size_t kVisitsInACall = kSmallestCrowd - 1;  // So only a crowd is searched in steps.
constexpr Duration kSkipForEachShare = 25us;

Duration sane(Duration value) { return is_sane(value) ? value : Duration{}; }
Time sane(Time value) { return Time(sane(value.time_since_epoch())); }

constinit std::atomic<size_t> gpus_in_use{};

void complain_if_out_of_descriptors() {
  if (errno != EMFILE) return;
  complain(
      "this process has run out of file descriptors, and takes no turns with shares that it cannot open");
}

}  // namespace

Neighbours::Neighbours(std::string own_folder, std::string uuid)
    : own_folder_(std::move(own_folder)), uuid_(std::move(uuid)) {
  ++gpus_in_use;
}

Neighbours::~Neighbours() { --gpus_in_use; }

Standing standing_in(const layout::Account& account) {
  const layout::Turns& turns = account.turns;
  const auto grounds =
      std::clamp(static_cast<Grounds>(turns.grounds.load()), Grounds::kFair, Grounds::kStarved);
  return {sane(turns.arrived_at),     sane(turns.turn_since), grounds, sane(Time(Duration(turns.owed_since))),
          sane(Duration(turns.used)), turns.is_ganged != 0};
}

std::optional<Contender> contender_in(const layout::Account& account, size_t slots, const Terms& terms,
                                      std::uint64_t id, Time now) {
  if (terms.paused || (terms.lowest_ceiling < 1 && account.paid_until.load() > now)) return std::nullopt;
  bool has_work = false, has_gaps = true;
  for (const layout::Usage& usage : std::span(account.usage).first(slots)) {
    if (!has_wished(usage, now, now)) continue;
    has_work = true;
    has_gaps = has_gaps && usage.has_gaps != 0;
  }
  if (!has_work) return std::nullopt;
  return contender_of(id, terms, has_gaps, standing_in(account));
}

bool is_out_of_turn(const layout::Account& account, Time now) {
  return account.turns.may_run == 0 && is_near(account.turns.contended_at, now, kWish);
}

void add_claims(const layout::Account& account, size_t slots, const Terms& terms,
                std::optional<size_t> own_slot, std::vector<Claim>& claims) {
  for (size_t slot = 0; slot < slots; ++slot) {
    const layout::Usage& usage = account.usage[slot];
    if (const Time busy_at = usage.busy_at; busy_at != Time{} && slot != own_slot) {
      claims.push_back({busy_at, usage.running_since, usage.claim, own_slot.has_value(), terms.is_concurrent,
                        is_out_of_turn(account, sane(busy_at))});
    }
  }
}

std::optional<Neighbours::Share> Neighbours::open(const std::string& folder, Time now,
                                                  Priority own_priority) try {
  std::optional<StateReader> state = StateReader::open(folder);
  const std::optional<size_t> index = state ? state->find_account(uuid_) : std::nullopt;
  if (!index || !state->read_account(*index, *account_)) return std::nullopt;

  bool is_active = false, is_present = false;
  Duration burst = sane(account_->turns.burst.load());
  for (size_t slot = 0; slot < state->slots(); ++slot) {
    const layout::Usage& usage = account_->usage[slot];
    is_active = is_active || is_near(usage.wants_until, now, kActiveFor);
    if (usage.has_gaps != 0) burst = kActiveFor;  // It waits for time slices anyway.
    is_present = is_present || (usage.has_context != 0 && state->is_alive(slot));
  }
  if (!is_active && !is_present) return std::nullopt;
  const Terms terms(read_policy(folder), uuid_);
  const bool outranks = terms.priority > own_priority;
  if (!is_active && !outranks && shares_.size() >= kMostOpenIdle) return std::nullopt;
  return Share{folder, std::move(*state), *index, share_id(folder), terms, burst, is_active, outranks};
} catch (const std::runtime_error&) {
  return std::nullopt;  // A share with no readable policy is like a process outside Aliquot.
}

void Neighbours::keep(Share share) {
  const size_t most_open = std::min(kMostOpen, kMostOpenInProcess / gpus_in_use);
  if (shares_.size() < most_open) return shares_.push_back(std::move(share));
  if (!share.is_active) return;
  if (const auto idle = std::ranges::find(shares_, false, &Share::is_active); idle != shares_.end()) {
    *idle = std::move(share);
    return;
  }
  complain("more than " + std::to_string(most_open) + " other shares are busy on " + uuid_ +
           ", and this process takes turns with only that many, so guarantees and priorities may not hold");
}

void Neighbours::begin_search(Time now) {
  errno = 0;
  unvisited_ = shares_beside(own_folder_);
  complain_if_out_of_descriptors();
  std::erase(unvisited_, own_folder_);
  std::ranges::sort(unvisited_, std::greater());
  std::erase_if(shares_, [&](const Share& share) {
    return !std::ranges::binary_search(unvisited_, share.folder, std::greater());
  });
  search_began_ = now;
  search_cost_ = {};
}

void Neighbours::visit(const std::string& folder, Time now, Priority own_priority) {
  if (const auto known = std::ranges::find(shares_, folder, &Share::folder); known != shares_.end()) {
    std::swap(*known, shares_.back());
    shares_.pop_back();
  }
  errno = 0;
  if (std::optional<Share> share = open(folder, now, own_priority)) keep(std::move(*share));
  complain_if_out_of_descriptors();
}

void Neighbours::search_if_due(Time now, Priority own_priority, Duration late_by) {
  if (now < next_search_ + late_by) return;
  const bool is_urgent = now >= next_search_ + kOldestSearch;
  if (is_urgent) shares_.clear();
  if (is_urgent || unvisited_.empty()) begin_search(now);
  for (size_t visits = 0; !unvisited_.empty() && (is_urgent || visits < kVisitsInACall); ++visits) {
    const std::string folder = std::move(unvisited_.back());
    unvisited_.pop_back();
    visit(folder, now, own_priority);
  }
  search_cost_ += std::max(Clock::now() - now, Duration{});
  if (unvisited_.empty())
    next_search_ = search_began_ + std::clamp<Duration>(200 * search_cost_, kSearchEvery, 70ms);
}

void Neighbours::read_one(Share& share, Time now, std::vector<Claim>& claims) {
  share.is_read = true;
  share.contender.reset();
  share.has_claims = share.may_run = false;
  if (!share.state.read_account(share.account_index, *account_)) return;
  const size_t claims_before = claims.size();
  add_claims(*account_, share.state.slots(), share.terms, std::nullopt, claims);
  share.has_claims = claims.size() > claims_before;
  if (account_->turns.stands_aside != 0) return;
  share.contender = contender_in(*account_, share.state.slots(), share.terms, share.id, now);
  share.may_run = share.contender && !is_out_of_turn(*account_, now);
}

void Neighbours::read(Time now, bool needs_all, std::vector<Claim>& claims,
                      std::vector<Contender>& contenders) {
  bool any_waits = false, any_may_run = false;
  for (Share& share : shares_) {
    share.is_skipped = share.is_read && !share.outranks && !share.has_claims && !share.may_run;
    if (!share.is_skipped) read_one(share, now, claims);
    any_waits = any_waits || share.contender;
    any_may_run = any_may_run || share.may_run;
  }
  const bool may_change_hands = any_waits && !any_may_run;
  if (needs_all || may_change_hands || shares_.size() < kSmallestCrowd || now >= next_reading_of_all_) {
    for (Share& share : shares_) {
      if (share.is_skipped) read_one(share, now, claims);
    }
    next_reading_of_all_ = now + std::ssize(shares_) * kSkipForEachShare;
  }
  for (const Share& share : shares_) {
    if (share.contender) contenders.push_back(*share.contender);
  }
}

std::optional<Duration> Neighbours::shortest_burst_above(Priority priority) const {
  std::optional<Duration> shortest;
  for (const Share& share : shares_) {
    if (share.terms.paused || share.terms.priority <= priority) continue;
    shortest = std::min(share.burst, shortest.value_or(Duration::max()));
  }
  return shortest;
}

bool Neighbours::any_active() const { return std::ranges::any_of(shares_, &Share::is_active); }

bool Neighbours::any_guaranteed() const {
  return std::ranges::any_of(
      shares_, [](const Share& share) { return !share.terms.paused && share.terms.guarantee > 0; });
}

}  // namespace aliquot::compute
