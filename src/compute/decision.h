#pragma once

// Whether a launch may go now. Nothing here reads a clock or calls the driver.
//
// A launch waits while its share is in debt or out of turn, or while enough work is queued. But queued
// work may itself be waiting for that launch, as in a collective, so three rules let it through early.
// What such a launch uses is charged like any other, which is why the ceiling holds over time.
//
//   Aid     Something in the share has run unusually long, and this launch has an empty stream to run in.
//           It goes, within a small overdraft.
//   Follow  After aiding another GPU, this one keeps up with that one's count of launches, so that the
//           ranks of a collective start and stop together.
//   Rescue  Work has been stuck for far longer. Launches go in doubling batches, whatever the debt.

#include <cstdint>
#include <optional>
#include <vector>

#include "base/clock.h"

namespace aliquot::compute {

// The share's work on one GPU, over all of its processes.
struct GpuActivity {
  std::optional<Time> running_since;  // of the launch that has run longest
  Time seen_at;                       // when that launch was last seen running
  Duration launch_cost{};             // usual for that launch's process
  Duration balance{};
  std::int64_t position = 0;
};

// What taking turns with other shares allows.
struct Turn {
  bool is_ours = true;
  bool may_help = true;                  // out of turn, by aiding or following
  Duration run_ahead = Duration::max();  // the most work to have queued
  Time ends;
};

struct Situation {
  Time now;
  double rate = 0;  // the ceiling, above 0 and at most 1
  Turn turn;
  bool is_coupled = false;  // The share's GPUs follow each other.
  GpuActivity here;
  std::vector<GpuActivity> other_gpus;

  // This process on this GPU.
  std::int64_t queued = 0;
  Duration launch_cost{};
  Duration longest_launch{};
  Time last_finish;
  Time grace_until;  // Debt that a sample has only just found does not count before this.

  // The launching thread feeds several GPUs in turn, and has begun a round of them.
  bool is_mid_round = false;

  // The launch's own stream: since when its first unfinished entry has been first.
  std::optional<Time> stream_head_since;
  bool stream_is_waiting = false;  // that entry is a wait, not work
};

// What is remembered while one launch is held.
struct Hold {
  std::optional<Time> since;
  Time rest_until;
  double rest_rate = 0;  // the ceiling for which that was worked out
  Time watching_since;   // the later of `since` and the start of the stall
  Duration rest_owed{};  // as it was then
};

// What is remembered from one launch to the next.
struct Habits {
  Time deep_overdraft_until;
  Time rescued_stall;
  std::int64_t rescue_batch = 0;
  std::int64_t rescues_left = 0;
};

struct Decision {
  Duration wait{};                       // zero to go; otherwise ask again after this long
  std::optional<std::int64_t> position;  // to take up before counting the launch

  std::optional<Time> coupled_until;

  bool goes() const { return wait == Duration{}; }
};

// How many launches a process may have queued.
std::int64_t queue_room(double rate, Duration balance, Duration launch_cost);

std::int64_t queue_room(const Turn& turn, Duration launch_cost);

// Whether another GPU seems to be spinning for this launch. A pause lets such a launch through.
bool is_awaited(const Situation& situation);

// Whether the ceiling holds the launch now. If not, the caller asks for a turn before it decides.
bool is_resting(const Situation& situation, Hold& hold);

Decision decide(const Situation& situation, Hold& hold, Habits& habits);

}  // namespace aliquot::compute
