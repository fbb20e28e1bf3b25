#include "runtime/compute/activity.h"

#include <gtest/gtest.h>

namespace aliquot::compute {
namespace {

// A process that is alone, is busy at every fourth sample, and launches at a steady rate for a second.
struct Launcher {
  explicit Launcher(Duration between_launches) { launch_for_a_second(between_launches); }

  void launch_for_a_second(Duration between_launches) {
    for (const Time end = now + 1s; now < end; ++samples) {
      const Duration gap = activity.interval(Contention::kNone, now);
      const bool is_busy = samples % 4 == 0;
      activity.add({is_busy, true, is_busy, static_cast<unsigned>(gap / between_launches)}, 1,
                   Contention::kNone, now += gap);
    }
  }

  Activity activity;
  Time now{1h};
  int samples = 0;
};

TEST(Activity, FrequentLaunchesMakeSamplesRareUntilTheyEnd) {
  Launcher launcher(5us);
  EXPECT_LT(launcher.samples, 210);
  EXPECT_EQ(launcher.activity.interval(Contention::kIdle, launcher.now), kUsualInterval);
  launcher.launch_for_a_second(100us);
  EXPECT_EQ(launcher.activity.interval(Contention::kNone, launcher.now), kUsualInterval);
}

TEST(Activity, TimeAndWeightDoNotDependOnTheRateOfLaunches) {
  for (const Duration between_launches : {5us, 20us, 100us}) {
    Launcher launcher(between_launches);
    EXPECT_NEAR(std::chrono::duration<double>(launcher.activity.take_time(launcher.now)).count(), 0.25, 0.01);
    EXPECT_NEAR(launcher.activity.weight(launcher.now), 0.25, 0.07);
  }
}

}  // namespace
}  // namespace aliquot::compute
