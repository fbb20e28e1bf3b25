#include "compute/turns.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "compute/allowance.h"
#include "compute/test_time.h"

namespace aliquot::compute {
namespace {

constexpr Duration kStep = 500us;

struct Player {
  Contender contender;
  double ceiling = 1;
  bool has_work = true;

  bool was_contending = false;
  Time paid_until;
  Duration ran{}, longest_wait{};
  Time last_ran = kStart;
};

Player player(double guarantee, double ceiling = 1, Priority priority = Priority::kNormal) {
  Player made;
  made.contender.guarantee = guarantee;
  made.contender.priority = priority;
  made.ceiling = ceiling;
  return made;
}

// Shares on one GPU in simulated time. Each decides for itself, as their processes do.
class Gpu {
 public:
  explicit Gpu(std::vector<Player> all) : players(std::move(all)) {
    for (size_t index = 0; index < players.size(); ++index) players[index].contender.id = index;
  }

  // Returns each one's fraction of the time.
  std::vector<double> run(Duration length) {
    for (Player& each : players) each.ran = {};
    for (const Time end = now + length; now < end; now += kStep) step();
    std::vector<double> fractions;
    fractions.reserve(players.size());
    for (const Player& each : players) fractions.push_back(std::chrono::duration<double>(each.ran) / length);
    return fractions;
  }

  std::vector<Player> players;
  Time now = kStart;
  int steps_idle_in_vain = 0;

 private:
  bool contends(const Player& each) const { return each.has_work && each.paid_until <= now; }

  Contenders others_than(const Player& self) {
    others_.clear();
    for (const Player& each : players) {
      if (&each != &self && each.was_contending) others_.push_back(each.contender);
    }
    return others_;
  }

  void step() {
    for (Player& each : players) {
      if (contends(each) && !each.was_contending) arrive(each.contender, others_than(each), now);
      each.was_contending = contends(each);
    }
    // The last to run asks first, since it mostly goes on. Any order must do.
    for (size_t asked = 0; asked < players.size(); ++asked, last_ = (last_ + 1) % players.size()) {
      Player& each = players[last_];
      if (!each.was_contending || !contend(each.contender, others_than(each), now).may_run) continue;
      charge(each.contender, others_, kStep, now);
      std::atomic<Time> paid = each.paid_until;
      if (each.ceiling < 1) Allowance(paid, each.ceiling).spend(kStep, now);
      each.paid_until = paid;
      each.ran += kStep;
      each.longest_wait = std::max(each.longest_wait, now - std::exchange(each.last_ran, now));
      return;
    }
    steps_idle_in_vain += std::ranges::any_of(players, &Player::was_contending) ? 1 : 0;
  }

  std::vector<Contender> others_;
  size_t last_ = 0;
};

// Equal time, raised to the guarantee and cut to the ceiling.
std::vector<double> due(const std::vector<Player>& players) {
  std::vector<double> parts(players.size());
  for (int step = 0; step <= 10'000 && std::reduce(parts.begin(), parts.end()) < 1; ++step) {
    const double level = step / 10'000.0;
    std::ranges::transform(players, parts.begin(), [&](const Player& each) {
      return std::clamp(level, each.contender.guarantee, each.ceiling);
    });
  }
  return parts;
}

std::vector<Player> random_players(std::mt19937& random, size_t count, bool with_priorities) {
  std::vector<Player> players;
  int percent_left = 100;
  while (players.size() < count) {
    const int guarantee =
        random() % 2 == 0 ? std::min<int>(percent_left, static_cast<int>(random() % (1 + 250 / count))) : 0;
    const int ceiling =
        random() % 3 == 0 ? std::clamp(guarantee + static_cast<int>(random() % 30), 1, 100) : 100;
    percent_left -= guarantee;
    players.push_back(player(guarantee / 100.0, ceiling / 100.0,
                             static_cast<Priority>(with_priorities ? random() % 3 : 1)));
  }
  return players;
}

class Properties : public testing::TestWithParam<size_t> {
 protected:
  static unsigned seeds() { return GetParam() > 16 ? 1 : 6; }
};

TEST_P(Properties, SharesOfOnePriorityGetWhatTheyAreDue) {
  for (unsigned seed = 0; seed < seeds(); ++seed) {
    std::mt19937 random(seed);
    Gpu gpu(random_players(random, GetParam(), false));
    gpu.run(2s);
    const std::vector<double> got = gpu.run(8s), expected = due(gpu.players);
    for (size_t index = 0; index < got.size(); ++index)
      EXPECT_NEAR(got[index], expected[index], 0.015) << seed << " " << index;
    EXPECT_EQ(gpu.steps_idle_in_vain, 0) << seed;
  }
}

TEST_P(Properties, WhateverThePrioritiesLimitsHoldAndNobodyStarves) {
  for (unsigned seed = 0; seed < seeds(); ++seed) {
    std::mt19937 random(seed);
    Gpu gpu(random_players(random, GetParam(), true));
    gpu.run(2s);
    const std::vector<double> got = gpu.run(8s);
    for (size_t index = 0; index < got.size(); ++index) {
      const Player& each = gpu.players[index];
      EXPECT_LE(got[index], each.ceiling + 0.003) << seed << " " << index;
      EXPECT_GE(got[index], each.contender.guarantee - 0.015) << seed << " " << index;
      EXPECT_LT(std::max(each.longest_wait, gpu.now - each.last_ran), 1s) << seed << " " << index;
    }
    EXPECT_EQ(gpu.steps_idle_in_vain, 0) << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Turns, Properties, testing::Values(2, 3, 8, 64));

TEST(Turns, LentTimeIsTakenBackAtOnceAndNotHeldAgainstTheBorrower) {
  Gpu gpu({player(0.75), player(0.25)});
  gpu.players[0].has_work = false;
  EXPECT_EQ(gpu.run(10s)[1], 1);
  gpu.players[0].has_work = true;
  EXPECT_GT(gpu.run(5ms)[0], 0.89);
  EXPECT_NEAR(gpu.run(2s)[1], 0.25, 0.03);
}

TEST(Turns, ANewGuaranteeOwesNothingForThePast) {
  Gpu gpu({player(0), player(0)});
  gpu.run(1500ms);
  gpu.players[0].contender.guarantee = 0.8;
  EXPECT_NEAR(gpu.run(1s)[0], 0.8, 0.03);
}

TEST(Turns, HighPriorityInterruptsATurn) {
  Gpu gpu({player(0, 1, Priority::kHigh), player(0.2, 1, Priority::kLow)});
  for (int request = 0; request < 100; ++request) {
    gpu.players[0].has_work = false;
    gpu.run(17ms);
    gpu.players[0].has_work = true;
    EXPECT_EQ(gpu.run(5ms)[0], 1) << request;
  }
}

TEST(Turns, AShareWithGapsKeepsNobodyOutWhateverItsPriority) {
  Contender gappy{0, Priority::kHigh, 0, true, {}}, busy{1, Priority::kLow, 0, false, {}};
  arrive(gappy, {}, kStart);
  arrive(busy, {}, kStart);
  EXPECT_TRUE(contend(busy, std::vector{gappy}, kStart).may_run);
  EXPECT_TRUE(contend(gappy, std::vector{busy}, kStart).may_run);
}

TEST(Turns, AShareWithGapsStillYieldsToAGuaranteeThatIsOverdue) {
  Contender gappy{0, Priority::kHigh, 0, true, {}}, behind{1, Priority::kNormal, 0.9, false, {}};
  arrive(gappy, {}, kStart);
  arrive(behind, {}, kStart);
  behind.standing.owed_since = kStart - 200ms;
  EXPECT_FALSE(contend(gappy, std::vector{behind}, kStart).may_run);
}

TEST(Turns, AGarbledStandingDelaysTheOthersByLessThanATenthOfASecond) {
  std::mt19937_64 random(1);
  Gpu gpu({player(0.3), player(0)});
  for (int round = 0; round < 50; ++round) {
    const auto garbage = [&] { return Duration(static_cast<std::int64_t>(random()) / 8); };
    gpu.players[0].contender.standing = {Time(garbage()), Time(garbage()), static_cast<Grounds>(random() % 4),
                                         Time(garbage()), garbage()};
    gpu.run(300ms);
  }
  EXPECT_LT(gpu.players[1].longest_wait, 100ms);
}

}  // namespace
}  // namespace aliquot::compute
