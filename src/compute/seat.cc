#include "compute/seat.h"

#include "compute/neighbours.h"
#include "compute/terms.h"
#include "share/load.h"

namespace aliquot::compute {

Seat::Seat(Membership& share, const std::string& uuid)
    : share_(share),
      uuid_(uuid),
      state_(share.state),
      account_(share.state.account_for(uuid)),
      usage_(account_.usage[share.slot]),
      card_watch_(uuid) {
  follow_policy();
}

void Seat::follow_policy() {
  // No real debt is so long, and garbage must not stop the share for ever.
  constexpr Duration kLongestRest = 24h * 30;
  if (const Time paid = account_.paid_until;
      paid < Time{} - kLongestRest || paid > Clock::now() + kLongestRest) {
    account_.paid_until = Clock::now();
  }
  const Limits& limits = share_.limits();
  if (applied_ == &limits && !is_elastic_) return;
  const Terms terms(limits, uuid_);
  // An elastic ceiling is wherever the share's processes have moved it.
  const double shared = account_.rate;
  set_rate(shared > terms.lowest_ceiling ? std::min(shared, terms.ceiling) : terms.lowest_ceiling);
  is_elastic_ = terms.is_elastic();
  most_saved_ = Allowance::most_saved_with(terms.guarantee);
  paused_ = terms.paused;
  applied_ = &limits;
}

void Seat::set_rate(double rate) {
  // Debt is kept as a time of rest, so the first process to see a new ceiling converts it.
  if (const double old_rate = account_.rate == rate ? rate : account_.rate.exchange(rate);
      old_rate != rate && old_rate > 0 && old_rate <= 1) {
    const Time now = Clock::now();
    account_.paid_until = now - scaled(Allowance::balance(account_.paid_until, old_rate, now), 1 / rate);
  }
  rate_ = rate;
}

void Seat::follow_card(bool takes_turns, Time now) {
  if (!is_elastic_ || !card_watch_.is_due(now)) return;
  const std::optional<Company> company = card_watch_.look(account_, now);
  const double target = elastic_target(Terms(share_.limits(), uuid_), company, takes_turns);
  set_rate(elastic_step(rate_, target, account_.rate_moved_at.exchange(now), now));
}

void Seat::publish(const std::optional<Claim>& claim, Duration launch_cost) {
  if (claim) {
    usage_.running_since = claim->running_since;
    usage_.claim = claim->weight;
    usage_.launch_cost = launch_cost;
  }
  usage_.busy_at = claim ? claim->busy_at : Time{};
}

void Seat::charge(Duration busy, Time since, Time now) {
  if (has_ceiling()) allowance().spend(busy, since);
  add_load(usage_, busy, now);
  count_gpu_time(account_, busy, now);
}

GpuActivity Seat::activity_of(const layout::Account& account, Time now) const {
  // Long enough for a sampler that is short of CPU, and short enough to forget a killed process.
  constexpr Duration kFreshFor = 100ms;
  GpuActivity activity;
  const double rate = account.rate;
  // Only a seat on that GPU mends its account.
  const Time paid = account.paid_until;
  const bool is_paying = rate < 1 && is_sane(paid.time_since_epoch());
  activity.balance = is_paying ? Allowance::balance(paid, rate, now) : Allowance::kMostSaved;
  if (const std::int64_t position = account.position; is_sane(Duration(position)))
    activity.position = position;
  for (size_t slot = 0; slot < state_.slots_used(); ++slot) {
    const layout::Usage& usage = account.usage[slot];
    const Time since = usage.running_since, seen_at = usage.busy_at;
    const bool is_sound = is_near(seen_at, now, kFreshFor) && since > Time{};
    if (is_sound && since < activity.running_since.value_or(Time::max())) {
      activity.running_since = since;
      activity.seen_at = seen_at;
      const Duration cost = usage.launch_cost;
      activity.launch_cost = is_sane(cost) ? cost : Duration{};
    }
  }
  return activity;
}

void Seat::describe(Situation& situation) const {
  situation.rate = rate_;
  situation.here = activity_of(account_, situation.now);
  situation.here.balance = balance(situation.now);
  situation.is_coupled = state_.are_gpus_coupled(situation.now);
  for (const layout::Account* other : state_.accounts()) {
    if (other != &account_ && other->rate > 0)
      situation.other_gpus.push_back(activity_of(*other, situation.now));
  }
}

}  // namespace aliquot::compute
