#include "compute/decision.h"

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <random>

#include "compute/allowance.h"
#include "compute/test_time.h"

namespace aliquot::compute {
namespace {

// One stream on a GPU of its own, in simulated time, launching as fast as it is let.
class OneStream {
 public:
  explicit OneStream(double rate) : allowance_(paid_until_, rate) {}

  // Returns the fraction of the time for which the GPU was busy.
  double run(Duration length, const std::function<Duration()>& next_kernel) {
    const Time end = now_ + length;
    const Duration busy_before = busy_;
    while (now_ < end) {
      const Decision decision = decide(situation(), hold_, habits_);
      if (decision.goes()) {
        if (queue_.empty()) head_since_ = now_;
        queue_.push_back(next_kernel());
        cost_ += (queue_.back() - cost_) / 16;
        hold_ = {};
      }
      pass(decision.goes() ? 3us : decision.wait);
    }
    return std::chrono::duration<double>(busy_ - busy_before) / length;
  }

 private:
  Situation situation() const {
    Situation situation;
    situation.now = now_;
    situation.rate = allowance_.rate();
    situation.here.balance = allowance_.balance(now_);
    situation.here.launch_cost = situation.launch_cost = cost_;
    situation.queued = static_cast<std::int64_t>(queue_.size());
    if (!queue_.empty()) situation.here.running_since = situation.stream_head_since = head_since_;
    return situation;
  }

  void pass(Duration time) {
    Duration used{};
    while (!queue_.empty() && used < time) {
      const Duration step = std::min(queue_.front(), time - used);
      used += step;
      if ((queue_.front() -= step) > Duration{}) continue;
      queue_.pop_front();
      head_since_ = now_ + used;
    }
    if (used > Duration{}) allowance_.spend(used, now_);
    busy_ += used;
    now_ += time;
  }

  std::atomic<Time> paid_until_{};
  Allowance allowance_;
  Time now_ = kStart, head_since_;
  std::deque<Duration> queue_;
  Duration cost_ = 1ms, busy_{};
  Hold hold_;
  Habits habits_;
};

Situation in_debt(Duration debt) {
  Situation situation;
  situation.now = kStart;
  situation.rate = 0.25;
  situation.here.balance = -debt;
  situation.launch_cost = 1ms;
  return situation;
}

// Asks until the launch goes, with nothing changing but the time. Returns how long that took.
Duration time_held(Situation& situation, Habits& habits, Duration most = 60s) {
  const Time start = situation.now;
  Hold hold;
  while (situation.now - start < most) {
    const Decision decision = decide(situation, hold, habits);
    if (decision.goes()) break;
    situation.now += decision.wait;
    for (GpuActivity& other : situation.other_gpus) other.seen_at = situation.now;
  }
  return situation.now - start;
}

TEST(Decision, EveryCeilingHoldsForEveryKernelLength) {
  for (const double rate : {0.01, 0.1, 0.25, 0.6, 0.99}) {
    for (const Duration kernel : std::initializer_list<Duration>{50us, 1ms, 20ms}) {
      OneStream stream(rate);
      stream.run(1s, [&] { return kernel; });
      const double rounding = std::chrono::duration<double>(2 * kernel + 6ms) / 5s;
      EXPECT_NEAR(stream.run(5s, [&] { return kernel; }), rate, rounding) << rate << " " << kernel.count();
    }
  }
}

TEST(Decision, TheCeilingHoldsForKernelsOfMixedLengths) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    std::mt19937 random(seed);
    const auto kernel = [&] { return random() % 50 == 0 ? Duration(5ms) : 1us * (5 + random() % 100); };
    EXPECT_NEAR(OneStream(0.3).run(5s, kernel), 0.3, 0.015) << seed;
  }
}

TEST(Decision, TheFirstSecondIsWithinThreePoints) {
  EXPECT_NEAR(OneStream(0.25).run(1s, [] { return 1ms; }), 0.25, 0.03);
}

TEST(Decision, KernelsThatLookLikeStallsStillPayTheirDebt) {
  EXPECT_NEAR(OneStream(0.25).run(600s, [] { return 2s; }), 0.25, 0.02);
}

TEST(Decision, AShareInCreditWithAnEmptyStreamGoesAtOnce) {
  Situation situation = in_debt(0ms);
  situation.queued = 100000;
  Habits habits;
  EXPECT_EQ(time_held(situation, habits), 0ms);
}

TEST(Decision, DebtWithNothingRunningIsNeverForgiven) {
  Situation situation = in_debt(1ms);
  Habits habits;
  EXPECT_GE(time_held(situation, habits, 10s), 10s);
}

TEST(Decision, ALaunchThatAPersistentKernelNeedsGoesWhateverTheDebt) {
  Situation situation = in_debt(1h);
  situation.here.running_since = kStart - 1h;
  Habits habits;
  EXPECT_LE(time_held(situation, habits), 251ms);
}

TEST(Decision, KernelsThatAreUsuallyLongAreNotRescuedOutOfTurn) {
  Situation situation = in_debt(-15ms);
  situation.turn.is_ours = false;
  situation.here.running_since = situation.stream_head_since = kStart;
  situation.longest_launch = 1s;
  Habits habits;
  EXPECT_GE(time_held(situation, habits), 2s);
}

TEST(Decision, AThousandLaunchesBehindAWaitTakeSecondsAtMost) {
  Situation situation = in_debt(0ms);
  situation.queued = 1000;
  situation.stream_head_since = kStart;
  situation.stream_is_waiting = true;
  Habits habits;
  for (int launch = 0; launch < 1000; ++launch) time_held(situation, habits);
  EXPECT_GT(situation.now - kStart, 5ms);
  EXPECT_LT(situation.now - kStart, 5s);
}

TEST(Decision, ARankAidsAStalledGpuAndThenKeepsUpWithIt) {
  Situation situation = in_debt(5ms);
  situation.here.position = 70;
  situation.other_gpus = {{.running_since = kStart - 10ms,
                           .seen_at = kStart,
                           .launch_cost = 1ms,
                           .balance = 0ms,
                           .position = 40}};
  Hold hold;
  Habits habits;
  const Decision aid = decide(situation, hold, habits);
  EXPECT_TRUE(aid.goes());
  EXPECT_EQ(aid.position, 39);

  situation.is_coupled = aid.coupled_until > situation.now;
  situation.other_gpus[0].running_since.reset();
  situation.here.position = 39;
  EXPECT_EQ(time_held(situation, habits, 1s), 0ms);
  situation.here.position = 40;
  EXPECT_GE(time_held(situation, habits, 1s), 1s);
}

TEST(Decision, AStallThatThisRankHasJustEndedGetsNoMoreAid) {
  Situation situation = in_debt(5ms);
  situation.last_finish = kStart - 100us;
  situation.other_gpus = {{.running_since = kStart - 10ms, .seen_at = kStart - 200us, .launch_cost = 1ms}};
  Hold hold;
  Habits habits;
  EXPECT_FALSE(decide(situation, hold, habits).goes());
}

TEST(Decision, AidStopsAtTheOverdraft) {
  Situation situation = in_debt(101ms);
  situation.other_gpus = {{.running_since = kStart - 10ms,
                           .seen_at = kStart,
                           .launch_cost = 1ms,
                           .balance = -1h,
                           .position = 40}};
  Habits habits;
  EXPECT_GE(time_held(situation, habits, 1s), 239ms);
  EXPECT_LE(situation.now - kStart, 251ms) << "a long stall deepens the overdraft";
  situation.here.balance = -11s;
  EXPECT_GE(time_held(situation, habits, 1s), 1s);
}

TEST(Allowance, SavesNoMoreThanItsBurst) {
  std::atomic<Time> paid_until{};
  Allowance allowance(paid_until, 0.5);
  EXPECT_EQ(allowance.balance(kStart), Allowance::kMostSaved);
  allowance.spend(Allowance::kMostSaved + 10ms, kStart);
  EXPECT_EQ(allowance.balance(kStart), -10ms);
  EXPECT_EQ(allowance.balance(kStart + 20ms), 0ms);
}

}  // namespace
}  // namespace aliquot::compute
