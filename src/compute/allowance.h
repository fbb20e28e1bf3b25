#pragma once

#include <algorithm>

#include "compute/turns.h"

namespace aliquot::compute {

// A share's budget of GPU time on one GPU: a token bucket that carries debt.
//
// The whole state is one word, the time at which the balance is zero, so processes share it without a lock.
class Allowance {
 public:
  // What an idle share can save up, and so the most by which it can run ahead of its ceiling.
  static constexpr Duration kMostSaved = 15ms;

  // A share must keep what it is guaranteed of a turn that it waits out, or its ceiling would cut its
  // guarantee.
  static Duration most_saved_with(double guarantee) { return kMostSaved + scaled(kTurn, guarantee); }

  Allowance(std::atomic<Time>& paid_until, double rate, Duration most_saved = kMostSaved)
      : paid_until_(&paid_until), rate_(rate), most_saved_(most_saved) {}

  static Duration balance(Time paid_until, double rate, Time now, Duration most_saved = kMostSaved) {
    return std::min(scaled(now - paid_until, rate), most_saved);
  }

  double rate() const { return rate_; }
  Duration balance(Time now) const { return balance(*paid_until_, rate_, now, most_saved_); }

  // For GPU time that was used between `since` and now.
  void spend(Duration busy, Time since) {
    const Time full = since - scaled(most_saved_, 1 / rate_);
    Time paid = *paid_until_;
    while (!paid_until_->compare_exchange_weak(paid, std::max(paid, full) + scaled(busy, 1 / rate_))) {
    }
  }

 private:
  std::atomic<Time>* paid_until_;
  double rate_;
  Duration most_saved_;
};

}  // namespace aliquot::compute
