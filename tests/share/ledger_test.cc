#include "share/ledger.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <thread>

#include "share/test_share.h"
#include "share/view.h"

namespace aliquot {
namespace {

struct Process {
  explicit Process(const TestShare& share)
      : member(share.join()),
        ledger(member->state, member->state.account_for(kTestGpu), member->slot, share.quota()) {}

  std::unique_ptr<Membership> member;
  Ledger ledger;
};

TEST(Ledger, ProcessesShareOneQuotaToTheByte) {
  const TestShare share(100 * kMiB);
  Process first(share), second(share);
  EXPECT_TRUE(first.ledger.try_add(60 * kMiB));
  EXPECT_FALSE(second.ledger.try_add(40 * kMiB + 1));
  EXPECT_TRUE(second.ledger.try_add(40 * kMiB));
  first.ledger.subtract(60 * kMiB);
  EXPECT_EQ(first.ledger.total(), 40 * kMiB);
}

TEST(Ledger, OnlyTheDeadAreForgotten) {
  const TestShare share(100 * kMiB);
  Process first(share), second(share), third(share);
  first.ledger.add(10 * kMiB);
  second.ledger.add(20 * kMiB);
  third.ledger.add(40 * kMiB);
  second.member.reset();
  EXPECT_EQ(view_shares({share.folder()}, kTestGpu, 0).held, 50 * kMiB);
  first.ledger.forget_the_dead();
  EXPECT_EQ(first.ledger.total(), 50 * kMiB);
}

TEST(Ledger, ANewProcessDoesNotInheritTheChargeOfItsSlot) {
  const TestShare share(100 * kMiB);
  Process(share).ledger.add(90 * kMiB);
  Process next(share);
  ASSERT_EQ(next.member->slot, 0);
  next.ledger.forget_the_dead();
  EXPECT_EQ(next.ledger.total(), 0);
}

TEST(Ledger, RacingProcessesNeverPassTheQuota) {
  const TestShare share(100 * kMiB);
  std::atomic<int> holders{}, overshoots{}, successes{};
  {
    std::vector<std::jthread> racers(4);
    for (std::jthread& racer : racers) {
      racer = std::jthread([&] {
        Process process(share);
        for (int round = 0; round < 20000; ++round) {
          if (!process.ledger.try_add(60 * kMiB)) {
            process.ledger.forget_the_dead();
            continue;
          }
          overshoots += holders++;
          ++successes;
          std::this_thread::yield();
          --holders;
          process.ledger.subtract(60 * kMiB);
        }
      });
    }
  }
  EXPECT_EQ(overshoots, 0);
  EXPECT_GT(successes, 0);
  Process last(share);
  last.ledger.forget_the_dead();
  EXPECT_EQ(last.ledger.total(), 0);
}

TEST(SharedState, AFileOfAnotherVersionOrSizeIsRefused) {
  const TestShare share(100 * kMiB);
  const std::string path = SharedState::path_in(share.folder());
  std::filesystem::resize_file(path, sizeof(layout::State) - 1);
  EXPECT_THROW(share.join(), std::runtime_error);
  std::filesystem::resize_file(path, 0);
  std::filesystem::resize_file(path, sizeof(layout::State));
  EXPECT_THROW(share.join(), std::runtime_error);
}

TEST(SharedState, DebtOutlivesItsProcessesButNotAReboot) {
  const TestShare share(100 * kMiB);
  const Time later = Clock::now() + 1h;
  share.join()->state.account_for(kTestGpu).paid_until = later;
  EXPECT_EQ(share.join()->state.account_for(kTestGpu).paid_until.load(), later);

  const File file = File::open(SharedState::path_in(share.folder()), O_RDWR);
  static_cast<layout::Header*>(Mapping(file, sizeof(layout::Header)).address())->boot_key = 2;
  EXPECT_EQ(share.join()->state.account_for(kTestGpu).paid_until.load(), Time{});
}

TEST(SharedState, OneGpuTooManyIsAnError) {
  const TestShare share(100 * kMiB);
  const auto member = share.join();
  for (size_t gpu = 0; gpu < layout::kMostGpus; ++gpu)
    member->state.account_for("GPU-" + std::to_string(gpu));
  EXPECT_EQ(member->state.accounts().size(), layout::kMostGpus);
  EXPECT_THROW(member->state.account_for("GPU-more"), std::runtime_error);
}

}  // namespace
}  // namespace aliquot
