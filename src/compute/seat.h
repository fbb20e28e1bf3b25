#pragma once

#include "compute/allowance.h"
#include "compute/decision.h"
#include "compute/meter.h"
#include "share/membership.h"

namespace aliquot::compute {

// This process's place on one GPU of one share: where it pays, says what it does, and sees what the
// share's other processes do.
class Seat {
 public:
  Seat(Membership& share, const std::string& uuid);

  const layout::Account& account() const { return account_; }

  // Nothing without a ceiling.
  const std::optional<Allowance>& allowance() const { return allowance_; }

  void count_launch() { account_.position.fetch_add(1, std::memory_order_relaxed); }
  void take_position(std::int64_t position) { account_.position = position; }

  void publish(const std::optional<Claim>& claim, Duration launch_cost);
  void charge(Duration busy, Time since, Time now);

  // Fills in what concerns the whole share.
  void describe(Situation& situation) const;

 private:
  GpuActivity activity_of(const layout::Account& account, Time now) const;

  const SharedState& state_;
  layout::Account& account_;
  layout::Usage& usage_;
  std::optional<Allowance> allowance_;
};

}  // namespace aliquot::compute
