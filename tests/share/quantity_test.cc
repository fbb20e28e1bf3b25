#include "share/quantity.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <stdexcept>

namespace aliquot {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr uint64_t kMebibyte = uint64_t{1} << 20;
constexpr uint64_t kGibibyte = uint64_t{1} << 30;

template <typename Parser>
void expect_refused(Parser parse, const std::string& text, const char* cause) {
  EXPECT_THAT([&] { parse(text); },
              ThrowsMessage<std::runtime_error>(AllOf(HasSubstr("'" + text + "'"), HasSubstr(cause))));
}

TEST(MemorySize, EveryUnitIsBinaryInAnySpelling) {
  for (const char* text : {"4GiB", "4Gi", "4GB", "4g", "4 gib", "4gI", " 4G\n", "4096MiB", "4096m",
                           "4194304kb", "4294967296", "4294967296B", "4294967296 bytes", "0.00390625T"}) {
    EXPECT_EQ(parse_memory_size(text), MemorySize{.bytes = 4 * kGibibyte}) << text;
  }
}

TEST(MemorySize, FractionsAreExactAndRoundDownToAByte) {
  EXPECT_EQ(parse_memory_size("1.5GiB").bytes, 1536 * kMebibyte);
  EXPECT_EQ(parse_memory_size(".5G").bytes, 512 * kMebibyte);
  EXPECT_EQ(parse_memory_size("0.1G").bytes, kGibibyte / 10);
  EXPECT_EQ(parse_memory_size("15.99999999999999999999999EiB").bytes, UINT64_MAX);
  EXPECT_EQ(parse_memory_size("18446744073709551615").bytes, UINT64_MAX);
}

TEST(MemorySize, APercentageIsOfTheCard) {
  EXPECT_EQ(parse_memory_size("25%"), MemorySize{.percent = 25});
  EXPECT_EQ(parse_memory_size("25 %").of(80 * kGibibyte), 20 * kGibibyte);
  EXPECT_EQ(parse_memory_size("100%").of(UINT64_MAX), UINT64_MAX);
  EXPECT_EQ(parse_memory_size("0.000000000001%").of(kGibibyte), 1U);
  EXPECT_EQ(parse_memory_size("1MiB").of(80 * kGibibyte), kMebibyte);
}

TEST(MemorySize, ARefusalQuotesTheTextAndNamesTheCause) {
  const auto refused = [](const char* text, const char* cause) {
    expect_refused(parse_memory_size, text, cause);
  };
  for (const char* text : {"", "  "}) refused(text, "empty");
  for (const char* text : {"0", "0GiB", "0.0%"}) refused(text, "zero");
  for (const char* text : {"-1", "-4GiB", "-5%"}) refused(text, "negative");
  for (const char* text : {"1048575", "1023KiB", "0.5M"}) refused(text, "under 1 MiB");
  for (const char* text : {"16EiB", "18446744073709551616", "99999999999999G"}) refused(text, "too large");
  for (const char* text : {"GiB", "nan", "inf", "+4G"}) refused(text, "start with a number");
  for (const char* text : {"4X", "4Gbit", "4iB", "1e9", "0x100000", "4 4G", "4G%"}) refused(text, "unit");
  for (const char* text : {".", "4.G", "1.2.3G"}) refused(text, "decimal point");
  refused("8", "no unit counts bytes");
  refused("1,5G", "comma");
  refused("100.1%", "over 100%");
  refused("2000000.5", "fraction of a byte");
}

TEST(Percent, TheSignIsOptionalAndBothEndsAreAllowed) {
  EXPECT_EQ(parse_percent("25"), 25);
  EXPECT_EQ(parse_percent("25%"), 25);
  EXPECT_EQ(parse_percent("12.5"), 12.5);
  EXPECT_EQ(parse_percent("1"), 1);
  EXPECT_EQ(parse_percent("100"), 100);
}

TEST(Percent, ARefusalQuotesTheTextAndNamesTheCause) {
  expect_refused(parse_percent, "", "empty");
  expect_refused(parse_percent, "0", "under 1%");
  expect_refused(parse_percent, "0.3", "under 1%");
  expect_refused(parse_percent, "-5", "negative");
  expect_refused(parse_percent, "101", "over 100%");
  expect_refused(parse_percent, "1e1", "only %");
  expect_refused(parse_percent, "25%%", "only %");
  expect_refused(parse_percent, std::string(400, '9'), "over 100%");
}

TEST(QuantityText, ExactFormsAreTheShortestThatLoseNothing) {
  EXPECT_EQ(to_string({.bytes = 8 * kGibibyte}), "8GiB");
  EXPECT_EQ(to_string({.bytes = 1536 * kMebibyte}), "1536MiB");
  EXPECT_EQ(to_string({.bytes = kMebibyte + 1}), "1048577B");
  EXPECT_EQ(to_string({.percent = 0.00001}), "0.00001%");
  EXPECT_EQ(format_percent(30), "30%");
}

TEST(QuantityText, ExactFormsParseBackToAnEqualValue) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const MemorySize size{.bytes = (random() << (random() % 64)) | (kMebibyte << (random() % 44))};
    ASSERT_EQ(parse_memory_size(to_string(size)), size);
    const auto digits = static_cast<double>(std::uniform_int_distribution<int64_t>(1e9, 1e11)(random));
    const double percent = digits / 1e9;
    ASSERT_EQ(parse_percent(format_percent(percent)), percent);
    const MemorySize part{.percent = digits / 1e12};
    ASSERT_EQ(parse_memory_size(to_string(part)), part);
  }
}

TEST(QuantityText, BytesForPeopleHaveAtMostOneDecimal) {
  EXPECT_EQ(format_bytes(0), "0 B");
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(518 * kMebibyte), "518 MiB");
  EXPECT_EQ(format_bytes(1000 * kMebibyte), "1000 MiB");
  EXPECT_EQ(format_bytes(1536 * kMebibyte), "1.5 GiB");
  EXPECT_EQ(format_bytes(kGibibyte - 1), "1 GiB");
  EXPECT_EQ(format_bytes(UINT64_MAX), "16 EiB");
}

}  // namespace
}  // namespace aliquot
