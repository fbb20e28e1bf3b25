#include "memory/book.h"

#include <gtest/gtest.h>

#include "share/test_share.h"

namespace aliquot::memory {
namespace {

class BookTest : public testing::Test {
 protected:
  static Memberships only(std::unique_ptr<Membership> member) {
    Memberships members;
    members.push_back(std::move(member));
    return members;
  }

  Bytes charged() { return share_.quota() - book_.charge().left(); }
  std::optional<Bytes> driver_says(std::optional<Bytes> figure) {
    return book_.reconcile([&] { return figure; });
  }

  TestShare share_{1024 * kMiB};
  Memberships members_ = only(share_.join());
  Book book_{Charge(members_, kTestGpu, [] { return Bytes{0}; })};
};

TEST_F(BookTest, AReservationCountsAtOnceAndEndsUnlessCommitted) {
  {
    const auto change = book_.reserve(600 * kMiB);
    EXPECT_FALSE(book_.reserve(600 * kMiB));
  }
  EXPECT_EQ(charged(), 0);
  book_.reserve(600 * kMiB)->commit();
  EXPECT_EQ(charged(), 600 * kMiB);
}

TEST_F(BookTest, AReleaseCountsOnlyOnceCommitted) {
  book_.record(8 * kMiB);
  book_.begin_release(8 * kMiB);
  EXPECT_EQ(charged(), 8 * kMiB);
  book_.begin_release(8 * kMiB).commit();
  EXPECT_EQ(charged(), 0);
}

TEST_F(BookTest, WhatTheDriverTookItselfIsChargedAndReturned) {
  book_.record(100 * kMiB);
  book_.record(50 * kMiB, Listing::kUnlisted);
  EXPECT_EQ(driver_says(130 * kMiB), 30 * kMiB);
  EXPECT_EQ(charged(), 180 * kMiB);
  EXPECT_EQ(driver_says(std::nullopt), std::nullopt);
  EXPECT_EQ(charged(), 180 * kMiB);
  driver_says(100 * kMiB);
  EXPECT_EQ(charged(), 150 * kMiB);
}

TEST_F(BookTest, ALateFigureDoesNotCancelKnownMemory) {
  book_.record(100 * kMiB);
  driver_says(0);
  EXPECT_EQ(charged(), 100 * kMiB);
}

TEST_F(BookTest, ChangesDuringAReadingAreNotChargedTwice) {
  auto in_progress = book_.reserve(10 * kMiB);
  book_.reconcile([&] {
    book_.reserve(20 * kMiB)->commit();
    book_.reserve(40 * kMiB)->commit();
    book_.begin_release(40 * kMiB).commit();
    return std::optional(70 * kMiB);
  });
  in_progress->commit();
  EXPECT_EQ(charged(), 30 * kMiB);
}

TEST_F(BookTest, AnOlderReadingDoesNotUndoANewerOne) {
  book_.reconcile([&] {
    driver_says(64 * kMiB);
    return std::optional<Bytes>(0);
  });
  EXPECT_EQ(charged(), 64 * kMiB);
}

TEST_F(BookTest, TheExcessIsBoundedByChangesInProgress) {
  book_.record(100 * kMiB);
  const auto in_progress = book_.reserve(40 * kMiB);
  const auto excess = book_.excess([] { return std::optional(150 * kMiB); });
  EXPECT_EQ(excess->least, 10 * kMiB);
  EXPECT_EQ(excess->most, 50 * kMiB);
}

}  // namespace
}  // namespace aliquot::memory
