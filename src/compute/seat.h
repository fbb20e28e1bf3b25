#pragma once

#include "compute/allowance.h"
#include "compute/card_watch.h"
#include "compute/decision.h"
#include "compute/meter.h"
#include "share/membership.h"
#include "share/tallies.h"

namespace aliquot::compute {

// This process's place on one GPU of one share: where it pays, says what it does, and sees what the
// share's other processes do.
class Seat {
 public:
  Seat(Membership& share, const std::string& uuid);

  // Call it before the others, to take up a change of policy and mend a garbled balance.
  void follow_policy();
  // Moves an elastic ceiling. For the sampling thread alone.
  void follow_card(bool takes_turns, Time now);

  bool is_paused() const { return paused_ || state_.are_launches_held(Clock::now()); }
  bool has_ceiling() const { return rate_ < 1; }
  double rate() const { return rate_; }
  Duration balance(Time now) const {
    return has_ceiling() ? allowance().balance(now) : Allowance::kMostSaved;
  }

  void couple_gpus_until(Time until) { state_.couple_gpus_until(until); }

  void count_launch() { account_.position.fetch_add(1, std::memory_order_relaxed); }
  void take_position(std::int64_t position) { account_.position = position; }

  void publish(const std::optional<Claim>& claim, Duration launch_cost);
  void charge(Duration busy, Time since, Time now);
  void note_throttled(ThrottleCause cause, Time from, Time now) {
    count_throttled(account_, cause, from, now);
  }

  // Fills in what concerns the whole share.
  void describe(Situation& situation) const;

 private:
  void set_rate(double rate);
  GpuActivity activity_of(const layout::Account& account, Time now) const;

  Allowance allowance() const { return {account_.paid_until, rate_, most_saved_}; }

  Membership& share_;
  std::string uuid_;
  const SharedState& state_;
  layout::Account& account_;
  layout::Usage& usage_;
  std::atomic<const Limits*> applied_{};
  std::atomic<double> rate_{1};
  std::atomic<Duration> most_saved_{Allowance::kMostSaved};
  std::atomic<bool> paused_{};
  std::atomic<bool> is_elastic_{};
  CardWatch card_watch_;
};

}  // namespace aliquot::compute
