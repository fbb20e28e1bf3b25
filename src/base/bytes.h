#pragma once

#include <algorithm>
#include <cstdint>

namespace aliquot {

// Signed, so that a difference is a size too.
using Bytes = std::int64_t;

constexpr Bytes kKiB = 1024;
constexpr Bytes kMiB = 1024 * kKiB;

// Beyond any GPU, and far enough from overflow that sizes can be added and rounded freely.
constexpr Bytes kMostBytes = Bytes{1} << 45;

constexpr Bytes to_bytes(std::uint64_t size) {
  return static_cast<Bytes>(std::min<std::uint64_t>(size, kMostBytes));
}

constexpr Bytes round_up(Bytes size, Bytes unit) { return (size + unit - 1) / unit * unit; }

}  // namespace aliquot
