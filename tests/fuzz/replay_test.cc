#include <gtest/gtest.h>

#include "fuzz/target.h"

namespace aliquot::fuzz {
namespace {

TEST(FuzzTargets, HoldForTheirSeedsWholeAndCutShort) {
  ASSERT_FALSE(targets().empty());
  for (const auto& [name, target] : targets()) {
    const Seeds seeds = target.seeds();
    EXPECT_FALSE(seeds.empty()) << name;
    for (size_t index = 0; index < seeds.size(); ++index) {
      const std::string_view seed = seeds[index];
      for (const size_t size : {seed.size(), seed.size() - 1, seed.size() / 2, size_t{0}})
        EXPECT_NO_THROW(target.run(seed.substr(0, size)))
            << name << ": seed " << index + 1 << ", cut to " << size;
    }
  }
}

}  // namespace
}  // namespace aliquot::fuzz
