#pragma once

#include <algorithm>

#include "base/clock.h"

namespace aliquot::compute {

// A share's budget of GPU time on one GPU: a token bucket that carries debt.
//
// The whole state is one word, the time at which the balance is zero, so processes share it without a lock.
class Allowance {
 public:
  // What an idle share can save up, and so the most by which it can run ahead of its ceiling.
  static constexpr Duration kMostSaved = 15ms;

  Allowance(std::atomic<Time>& paid_until, double rate) : paid_until_(&paid_until), rate_(rate) {}

  static Duration balance(Time paid_until, double rate, Time now) {
    return std::min(scaled(now - paid_until, rate), kMostSaved);
  }

  double rate() const { return rate_; }
  Duration balance(Time now) const { return balance(*paid_until_, rate_, now); }

  // For GPU time that was used between `since` and now.
  void spend(Duration busy, Time since) {
    const Time full = since - scaled(kMostSaved, 1 / rate_);
    Time paid = *paid_until_;
    while (!paid_until_->compare_exchange_weak(paid, std::max(paid, full) + scaled(busy, 1 / rate_))) {
    }
  }

 private:
  std::atomic<Time>* paid_until_;
  double rate_;
};

}  // namespace aliquot::compute
