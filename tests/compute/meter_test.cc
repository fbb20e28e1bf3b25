#include "compute/meter.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "compute/test_time.h"
#include "share/load.h"

namespace aliquot::compute {
namespace {

Meter started() {
  Meter meter;
  meter.restart(kStart);
  return meter;
}

double part_beside(const Claim& other) { return part_of_gpu({kStart, kStart - 1ms, 1}, std::vector{other}); }

TEST(Meter, ChargesAnIntervalOnlyIfItsSampleIsBusy) {
  Meter meter = started();
  EXPECT_EQ(meter.add({kStart + 1ms, kStart + 1ms, kStart, 0}, 1), 1ms);
  EXPECT_EQ(meter.add({kStart + 3ms, kStart + 3ms, std::nullopt, 1}, 1), 0ms);
  EXPECT_EQ(meter.add({kStart + 7ms, kStart + 7ms, kStart + 6ms, 1}, 0.5), 2ms);
}

TEST(Meter, DividesOneTimeSliceEquallyAmongConcurrentProcesses) {
  const Claim deep{kStart, kStart, 1, false, true}, shallow{kStart, kStart, 0.1F, false, true};
  const Claim sliced{kStart, kStart, 1};
  EXPECT_EQ(part_of_gpu(shallow, {}), 1);
  EXPECT_NEAR(part_of_gpu(shallow, std::vector{deep, deep, deep}), 0.245, 1e-6);
  EXPECT_NEAR(part_of_gpu(deep, std::vector{deep, sliced}), 0.91 / 4, 1e-6);
  EXPECT_NEAR(part_of_gpu(sliced, std::vector{deep, deep, deep}), 0.91 / 2, 1e-6);
}

TEST(Meter, ChargesWhatAConcurrentShareHasLeftFromItsTurnByItsProgress) {
  const Claim holder{kStart, kStart, 1, false, true};
  const auto percents = [&](std::int64_t finished, Duration age, Duration launch) {
    const Claim leftover{kStart, kStart, weight_of_leftover(finished, 500us, age, launch), false, true, true};
    return std::pair(std::lround(100 * part_of_gpu(leftover, std::vector{holder})),
                     std::lround(100 * part_of_gpu(holder, std::vector{leftover})));
  };
  EXPECT_EQ(percents(5, 0us, 20us), std::pair(20L, 96L));
  EXPECT_EQ(percents(0, 500us, 1ms), std::pair(99L, 2L));
  EXPECT_EQ(percents(0, 5ms, 1ms), std::pair(0L, 100L));
  EXPECT_EQ(percents(0, 20ms, 50ms), std::pair(50L, 75L));
}

TEST(Meter, DoesNotChargeTheGapThatMpsPutsBeforeEachLaunch) {
  Meter meter = started();
  EXPECT_EQ(meter.add({kStart + 1ms, kStart + 1ms, kStart, 40, true}, 1), 980us);
  EXPECT_EQ(meter.add({kStart + 2ms, kStart + 2ms, kStart, 80, true}, 0.25), 245us);
  EXPECT_EQ(meter.add({kStart + 3ms, kStart + 3ms, std::nullopt, 120, true}, 1), 0us);
}

TEST(Meter, ChargesHalfOfADelayInWhichTheWorkEnded) {
  Meter meter = started();
  meter.add({kStart + 1ms, kStart + 1ms, kStart, 0}, 1);
  EXPECT_EQ(meter.add({kStart + 4ms, kStart + 4ms, kStart + 4ms, 9, false, 2ms}, 1), 3ms);
  EXPECT_EQ(meter.add({kStart + 7ms, kStart + 7ms, std::nullopt, 90, false, 2ms}, 1), 1ms);
}

TEST(Meter, SamplesAShareThatIsAloneLessOftenTheHigherItsCeiling) {
  EXPECT_EQ(sampling_interval(1, true), 1250us);
  EXPECT_EQ(sampling_interval(0.5, true), 625us);
  EXPECT_EQ(sampling_interval(0.1, true), 500us);
  EXPECT_EQ(sampling_interval(1, false), 500us);
}

TEST(Meter, DelaysASampleOnlyForALongQueueThatMoves) {
  EXPECT_EQ(delay_for_backlog(201, 0us, 20us), 1ms);
  EXPECT_EQ(delay_for_backlog(1000, 0us, 1ms), 2ms);
  EXPECT_EQ(delay_for_backlog(16, 0us, 20us), 0ms);
  EXPECT_EQ(delay_for_backlog(1, 0us, 1s), 0ms) << "the one launch may be about to end";
  EXPECT_EQ(delay_for_backlog(1000, 3ms, 1ms), 0ms);
}

TEST(Meter, DoesNotChargeAStoppedProcessForTheTimeItWasStopped) {
  Meter meter = started();
  EXPECT_LE(meter.add({kStart + 1h, kStart + 1h, kStart + 1h, 5}, 1), 100ms);
  EXPECT_LE(meter.add({kStart + 1h, kStart + 2h, kStart + 1h, 5}, 1), 100ms)
      << "stopped inside a busy sample";
  EXPECT_LE(meter.add({kStart + 2h, kStart + 3h, std::nullopt, 6}, 1), 100ms) << "stopped inside an idle one";
}

TEST(Meter, ChargesAPollThatWaitedForTheGpu) {
  Meter meter = started();
  meter.add({kStart + 1ms, kStart + 1ms, kStart, 0}, 1);
  EXPECT_EQ(meter.add({kStart + 2ms, kStart + 52ms, std::nullopt, 1}, 1), 50ms);
}

TEST(Meter, LearnsTheCostOfALaunch) {
  Meter meter = started();
  EXPECT_GE(meter.launch_cost(), 1ms);
  for (int sample = 1; sample <= 200; ++sample) {
    const Time now = kStart + sample * 500us;
    meter.add({now, now, now, sample * 10}, 1);
  }
  EXPECT_NEAR(meter.launch_cost() / 1us, 50, 5);
}

TEST(Claims, TwoFullQueuesSplitTheTimeAndAShareIsChargedOnlyItsOwnSwitches) {
  EXPECT_DOUBLE_EQ(part_beside({kStart, kStart - 1ms, 1, true}), 0.5);
  EXPECT_DOUBLE_EQ(part_beside({kStart, kStart - 1ms, 1, false}), 0.455);
}

TEST(Claims, TheProcessWhoseLaunchesFinishIsChargedAndNotTheOneThatWaitsForItsSlice) {
  EXPECT_GT(part_beside({kStart, kStart - 1ms, chance_without_progress(1ms, 1500us), true}), 0.95);
}

TEST(Claims, WhileNoLaunchFinishesTheProcessWithLongKernelsIsCharged) {
  const Claim with_long{kStart, kStart - 1ms, chance_without_progress(1ms, 1500us), true};
  const Claim with_short{kStart, kStart - 1ms, chance_without_progress(1ms, 20us), true};
  EXPECT_GT(part_of_gpu(with_long, std::vector{with_short}), 0.9);
}

TEST(Claims, ANeighbourWithOneTinyKernelTakesLittleOfTheCharge) {
  EXPECT_GT(part_beside({kStart, kStart - 1ms, claim_weight(1, 20us)}), 0.9);
}

TEST(Claims, StaleStuckOrGarbledClaimsDoNotLiftTheCeiling) {
  EXPECT_EQ(part_beside({kStart - 1s, kStart - 1s, 1}), 1);
  EXPECT_EQ(part_beside({kStart, kStart - 1s, 1}), 1);
  EXPECT_EQ(part_beside({kStart + 1h, kStart + 1h, 1}), 1);
  EXPECT_EQ(part_beside({kStart, Time::min(), 1}), 1);
  EXPECT_EQ(part_beside({kStart, kStart, std::numeric_limits<float>::quiet_NaN()}), 1);
  EXPECT_EQ(part_beside({kStart, kStart, 1e30F, true}), 0.5);
}

TEST(Load, SettlesAtTheBusyFractionAndFadesAfterwards) {
  layout::Usage usage{};
  Time now = kStart;
  for (int sample = 0; sample < 1000; ++sample) add_load(usage, 500us, now += 2ms);
  EXPECT_NEAR(load_of(usage, now), 0.25, 0.005);
  EXPECT_LT(load_of(usage, now + 2s), 0.001);
}

}  // namespace
}  // namespace aliquot::compute
