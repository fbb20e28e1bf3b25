#pragma once

// Whose turn it is on a GPU. Nothing here reads a clock, a file or the driver.
//
// Shares that have work take exclusive turns, which saves the driver's own switching. Each share keeps a
// standing, and works out the same order from everyone's:
//
//   1. A share that has waited almost a second, for a moment only.
//   2. A share that is well behind its guarantee, furthest behind first.
//   3. By priority; within one, those behind their guarantee, and then whoever has had least time.
//
// So busy shares of one priority get equal time, raised to their guarantee. A share that is paused or over
// its ceiling is simply not a contender.
//
// Concurrent shares of one priority run in each other's turns, but for those that are due to a guarantee.

#include <cstdint>
#include <span>

#include "base/clock.h"
#include "share/limits.h"

namespace aliquot::compute {

// A switch costs about 0.2 ms.
constexpr Duration kTurn = 25ms;

// Why a turn was given. A later one in this list cannot be interrupted by priority.
enum class Grounds : std::int16_t { kFair, kOwed, kOverdue, kStarved };

struct Standing {
  Time arrived_at;  // when it last came to have work
  Time turn_since;
  Grounds grounds = Grounds::kFair;  // of that turn
  Time owed_since;                   // until when its guarantee has been met
  Duration used{};                   // meaningful only beside the others'
  bool is_ganged = false;            // Its turns are on several GPUs at once.
};

struct Contender {
  std::uint64_t id = 0;
  Priority priority = Priority::kNormal;
  double guarantee = 0;   // a fraction
  bool has_gaps = false;  // It launches too slowly to keep the GPU busy.
  Standing standing;
  bool is_concurrent = false;
};

inline bool can_overlap(const Contender& one, const Contender& other) {
  return one.is_concurrent && other.is_concurrent && one.priority == other.priority;
}

using Contenders = std::span<const Contender>;

struct Ruling {
  bool may_run = true;
  bool holds_turn = false;
  // Whether it may still launch what its own collective needs.
  bool may_help = true;
  Time turn_ends;  // the present turn, whoever's it is
};

// Call it when a share that had no work comes to have some.
void arrive(Contender& self, Contenders others, Time now);

// Also begins the share's turn, if that has come, and mends a standing that is out of range.
Ruling contend(Contender& self, Contenders others, Time now);

// For a share that takes its turns on another GPU, and is having one there.
void join_turn(Contender& self, Time turn_since, Grounds grounds);

// For GPU time that the share used, or kept from others.
void charge(Contender& self, Contenders others, Duration time, Time now);

}  // namespace aliquot::compute
