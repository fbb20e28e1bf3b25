#pragma once

// A share's state file, which its processes map and other shares read. Zero is the starting value of
// every field but the version. A field may be added in spare space; any other change needs a new version.

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "base/bytes.h"
#include "base/clock.h"

namespace aliquot::layout {

constexpr std::string_view kVersion = "aliquot-state 1\n";
constexpr size_t kMostProcesses = 1024;
constexpr size_t kMostGpus = 16;

// How a process's work is kept off the GPU.
enum class Control : std::uint8_t { kUnknown, kPreempt, kHoldLaunches, kNone };

// What one process does on one GPU. Only that process writes it.
struct alignas(64) Usage {
  std::atomic<Bytes> held;
  std::atomic<Time> busy_at;        // when its work was last seen running; zero once it is seen idle
  std::atomic<Time> running_since;  // when the oldest launch that is running began
  std::atomic<Duration> launch_cost;
  std::atomic<Time> load_at;
  std::atomic<float> load;   // its recent fraction of the GPU's time, as of load_at
  std::atomic<float> claim;  // how much of a time slice its queue would fill, from 0 to 1
  std::atomic<std::uint8_t> has_context;
  std::atomic<Control> control;
  std::atomic<std::uint8_t> is_estimated;  // it is charged the sizes that it asks CUDA for
  std::atomic<std::uint32_t> has_gaps;     // it launches too slowly to keep the GPU busy
  std::atomic<Time> wants_until;           // it has work, running or held, unless this time has passed
};

// The share's standing among those that contend for a GPU; see compute::Standing.
struct alignas(64) Turns {
  std::atomic<Time> arrived_at;
  std::atomic<Time> turn_since;
  std::atomic<std::int64_t> owed_since;  // nanoseconds, as is the next
  std::atomic<std::int64_t> used;
  std::atomic<std::int16_t> grounds;
  std::atomic<std::uint16_t> is_ganged;
  std::atomic<Duration> burst;              // how long it usually has work at a stretch
  std::atomic<std::uint16_t> stands_aside;  // It waits for its turn on another GPU.
  // For the share's other GPUs and its neighbours to read.
  std::atomic<std::uint16_t> may_run;
  std::atomic<Time> contended_at;
};

// Time in each of the last five quarters of a second; see tallies.cc.
using Window = std::array<std::atomic<std::uint64_t>, 5>;

// What the whole share does on one GPU. Fields without a remark are those of Tallies, times in nanoseconds.
struct Account {
  alignas(64) std::atomic<std::uint64_t> held;  // bytes and a count of changes; see Ledger
  std::atomic<Bytes> peak;
  std::atomic<std::int64_t> refusals;
  std::atomic<std::int64_t> busiest_quarter;
  std::array<std::atomic<std::int64_t>, 3> throttled;
  std::atomic<Time> rate_moved_at;  // when an elastic ceiling last took a step

  alignas(64) std::atomic<Time> paid_until;  // see compute::Allowance
  std::atomic<double> rate;                  // the ceiling as a fraction, for the share's other GPUs to read
  std::atomic<std::int64_t> gpu_time;
  Window recent_gpu_time;

  alignas(64) std::atomic<std::int64_t> position;  // launches so far; see compute::decide
  std::atomic<Time> throttled_until;
  Window recent_throttled;
  std::atomic<std::int32_t> recent_cause;
  std::atomic<std::int32_t> recent_cause_lead;  // microseconds more than the other causes had

  Turns turns;
  alignas(64) std::array<Usage, kMostProcesses> usage;
};

struct Header {
  std::array<char, kVersion.size()> version;
  std::atomic<std::uint32_t> slots_used;  // no process has had a slot at or past this one
  std::atomic<std::uint64_t> boot_key;    // of the boot whose clock the times are from
  std::atomic<Time> coupled_until;        // its GPUs have been seen to wait for each other
  std::array<std::atomic<std::uint64_t>, kMostGpus> gpu_keys;  // whose each account is
  std::atomic<std::int64_t> driver_refusals;  // calls for which the driver itself had no memory
  std::atomic<Time> held_until;               // its launches wait, so that its work drains
  // A bit for each slot, set from a launch until its process has been seen to have no work left.
  std::array<std::atomic<std::uint64_t>, kMostProcesses / 64> working;
};

// See parking.h.
struct Parking {
  std::atomic<std::uint32_t> bell;
  std::atomic<std::uint32_t> request;
  std::atomic<Time> active_at;  // kept only under --park-after
  std::array<char, 240> remark;
};

// A process owns slot N while it holds a lock on byte N of the file.
struct State {
  Header header;
  alignas(512) Parking parking;
  alignas(1024) std::array<std::atomic<std::int32_t>, kMostProcesses> pids;
  std::array<Account, kMostGpus> accounts;
};

static_assert(std::atomic<Time>::is_always_lock_free && std::atomic<double>::is_always_lock_free);
static_assert(sizeof(Usage) == 64 && sizeof(State) == 1057792, "the layout is a released format");

// FNV-1a, and never zero. One word can be claimed atomically, where a UUID could not.
constexpr std::uint64_t key_of(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash | 1;
}

}  // namespace aliquot::layout
