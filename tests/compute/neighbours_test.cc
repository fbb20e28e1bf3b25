#include "compute/neighbours.h"

#include <gmock/gmock.h>

#include <list>

#include "compute/contest.h"
#include "compute/seat.h"
#include "share/test_share.h"

namespace aliquot::compute {
namespace {

// Links to a share are so many shares, and take no room.
class CrowdedGpu : public testing::Test {
 protected:
  CrowdedGpu() {
    std::filesystem::create_directory(root_.path() / "user-0");
    busy_member_->state.account_for(kTestGpu).usage[0].wants_until = now_ + kWish;
    idle_member_->state.account_for(kTestGpu).usage[0].has_context = 1;
  }

  void add(const TestShare& share, int count) {
    while (count-- > 0)
      std::filesystem::create_directory_symlink(share.folder(),
                                                root_.path() / "user-0" / std::to_string(++names_));
  }

  // How many a process that uses so many GPUs takes turns with, and what it says.
  std::pair<size_t, std::string> contenders_with(int gpus) const {
    std::list<Neighbours> on_each;
    while (gpus-- > 0) on_each.emplace_back(root_.path() / "user-0/own", kTestGpu);
    testing::internal::CaptureStderr();
    on_each.front().search_if_due(now_, Priority::kLow);
    return {contenders_of(on_each.front(), 0ms), testing::internal::GetCapturedStderr()};
  }

  size_t contenders_of(Neighbours& neighbours, Duration later, bool needs_all = false) const {
    std::vector<Claim> claims;
    std::vector<Contender> contenders;
    neighbours.read(now_ + later, needs_all, claims, contenders);
    return contenders.size();
  }

  // It has read the shares once.
  std::unique_ptr<Neighbours> observer(Priority priority = Priority::kNormal) const {
    auto neighbours = std::make_unique<Neighbours>(root_.path() / "user-0/own", kTestGpu);
    neighbours->search_if_due(now_, priority);
    contenders_of(*neighbours, 0ms);
    return neighbours;
  }

  // Goes on with the search, `calls` times, and gives how many shares it then takes turns with.
  size_t contenders_after_search(Neighbours& neighbours, Duration later, int calls = 1) const {
    busy_member_->state.account_for(kTestGpu).usage[0].wants_until = now_ + later + kWish;
    while (calls-- > 0) neighbours.search_if_due(now_ + later, Priority::kNormal);
    return contenders_of(neighbours, later);
  }

  void remove_newest(int count) {
    while (count-- > 0) std::filesystem::remove(root_.path() / "user-0" / std::to_string(names_--));
  }

  void give_work(Membership& member, bool has_work) const {
    member.state.account_for(kTestGpu).usage[0].wants_until = has_work ? now_ + kWish : now_ - 100ms;
  }

  void keep_waiting(Membership& member) const {
    member.state.account_for(kTestGpu).turns.contended_at = now_;
  }

  TestShare busy_{kMiB}, idle_{kMiB};
  std::unique_ptr<Membership> busy_member_ = busy_.join(), idle_member_ = idle_.join();

 private:
  ScratchFolder root_;
  Time now_ = Clock::now();
  int names_ = 0;
};

TEST_F(CrowdedGpu, AProcessTakesTurnsWith128SharesAndSaysIfThereAreMore) {
  add(busy_, 128);
  EXPECT_THAT(contenders_with(1), testing::Pair(128, ""));
  add(busy_, 1);
  EXPECT_THAT(contenders_with(1),
              testing::Pair(128, testing::HasSubstr("more than 128 other shares are busy")));
}

TEST_F(CrowdedGpu, IdleSharesNeverCrowdOutBusyOnes) {
  add(idle_, 100);
  add(busy_, 32);
  add(idle_, 100);
  EXPECT_THAT(contenders_with(8), testing::Pair(32, ""));
  add(busy_, 1);
  EXPECT_THAT(contenders_with(8),
              testing::Pair(32, testing::HasSubstr("more than 32 other shares are busy")));
}

TEST_F(CrowdedGpu, AmongFewSharesAnArrivalIsSeenAtOnce) {
  add(idle_, 8);
  const auto neighbours = observer();
  give_work(*idle_member_, true);
  EXPECT_EQ(contenders_of(*neighbours, 1us), 8);
}

TEST_F(CrowdedGpu, InACrowdAnArrivalIsSeenWithinMillisecondsOrAtOnceIfThatMatters) {
  give_work(*idle_member_, false);
  add(idle_, 80);
  const auto equal = observer(), charged = observer(), outranked = observer(Priority::kLow);
  give_work(*idle_member_, true);
  EXPECT_EQ(contenders_of(*equal, 1ms), 0);
  EXPECT_EQ(contenders_of(*equal, 2ms), 80);
  EXPECT_EQ(contenders_of(*charged, 1us, true), 80);
  EXPECT_EQ(contenders_of(*outranked, 1us), 80);
}

TEST_F(CrowdedGpu, InACrowdThoseWhoWaitKeepTheirPlacesAndAreReadWhenTheTurnEnds) {
  give_work(*idle_member_, true);
  keep_waiting(*idle_member_);
  add(idle_, 79);
  add(busy_, 1);
  const auto neighbours = observer();
  give_work(*idle_member_, false);
  EXPECT_EQ(contenders_of(*neighbours, 1us), 80);
  give_work(*busy_member_, false);
  EXPECT_EQ(contenders_of(*neighbours, 2us), 0);
}

TEST_F(CrowdedGpu, ACrowdIsSearchedEightSharesAtATime) {
  const auto neighbours = observer();
  add(busy_, 20);
  for (const size_t found : {8, 16, 20}) EXPECT_EQ(contenders_after_search(*neighbours, 100ms), found);
  add(busy_, 1);
  EXPECT_EQ(contenders_after_search(*neighbours, 101ms, 3), 20);
  EXPECT_EQ(contenders_after_search(*neighbours, 170ms, 3), 21);
}

TEST_F(CrowdedGpu, NoShareIsMissedOrCountedTwiceInTheMiddleOfASearch) {
  add(busy_, 80);
  const auto neighbours = observer();
  remove_newest(10);
  for (int call = 0; call < 10; ++call) EXPECT_EQ(contenders_after_search(*neighbours, 100ms), 70);
}

TEST_F(CrowdedGpu, AfterLongIdlenessAllAreSearchedAtOnceThoughASearchWasUnderWay) {
  const auto neighbours = observer();
  add(busy_, 20);
  EXPECT_EQ(contenders_after_search(*neighbours, 100ms), 8);
  add(busy_, 60);
  EXPECT_EQ(contenders_after_search(*neighbours, 70ms + kOldestSearch), 80);
}

TEST_F(CrowdedGpu, ASearchInStepsFindsBusySharesBehindManyIdleOnes) {
  add(idle_, 100);
  const auto neighbours = observer();
  add(busy_, 12);
  EXPECT_EQ(contenders_after_search(*neighbours, 100ms, 14), 12);
}

TEST(AContest, LearnsNoBurstFromAWishThatIsGarbage) {
  const ScratchFolder root;
  const std::string folder = root.write("user-0/own/policy", format_policy({})).parent_path();
  SharedState::create(folder);
  Membership member(folder);
  layout::Account& account = member.state.account_for(kTestGpu);
  account.turns.arrived_at = Clock::now();
  account.usage[0].wants_until = Time::min();
  Contest(member, kTestGpu).ask(Clock::now(), true);
  EXPECT_EQ(account.turns.burst.load(), 0s);
}

TEST(ASeat, TakesGarbageOfItsSharesOtherGpuForNothing) {
  const TestShare share(kMiB);
  const std::unique_ptr<Membership> member = share.join();
  const Seat seat(*member, kTestGpu);
  Situation situation;
  situation.now = Clock::now();
  layout::Account& other = member->state.account_for("GPU-other");
  other.rate = 0.5;
  other.paid_until = Time::max();
  other.position = INT64_MIN;
  other.usage[0].running_since = other.usage[0].busy_at = situation.now;
  other.usage[0].launch_cost = Duration::max();
  seat.describe(situation);
  ASSERT_EQ(situation.other_gpus.size(), 1);
  EXPECT_EQ(situation.other_gpus[0].balance, Allowance::kMostSaved);
  EXPECT_EQ(situation.other_gpus[0].position, 0);
  EXPECT_EQ(situation.other_gpus[0].launch_cost, 0s);
}

}  // namespace
}  // namespace aliquot::compute
