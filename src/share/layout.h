#pragma once

// A share's state file, which its processes map and other shares read. Zero is the starting value of every
// field but the version. A field may be added in spare space. Any other change needs a new version, and a
// step in state_migration.cc.

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

#include "base/bytes.h"
#include "base/clock.h"

namespace aliquot::layout {

constexpr std::string_view kVersion = "aliquot-state 2\n";
constexpr int kVersionNumber = 2;
constexpr size_t kMostProcesses = 1024;
constexpr size_t kMostGpus = 16;

// How a process's work is kept off the GPU.
enum class Control : std::uint8_t { kUnknown, kPreempt, kHoldLaunches, kNone };

// Why a share has its turn, and whether it holds or awaits a turn on a contended GPU; see
// scheduler/scheduler.h.
enum class Reason : std::uint8_t { kFair, kGuarantee, kOverdue };
enum class Gang : std::uint8_t { kNone, kWaits, kHolds };

// What one process does on one GPU. Only that process writes it. `control` is unknown until the process
// takes part in scheduling.
struct alignas(64) Usage {
  enum Flags : std::uint8_t {
    kRunning = 1,            // The process has decided that it may run.
    kBusy = 2,               // The process had work on the GPU at its last sample.
    kLight = 4,              // The process leaves the GPU idle for most of the time.
    kInnermost = 8,          // This share is the process's innermost.
    kAsksHighPriority = 16,  // The share just inside the process's outermost one has high priority.
  };

  std::atomic<Bytes> held;
  std::atomic<Duration> group_virtual_time;  // see scheduler::Candidate
  std::atomic<Time> arrived_at;
  std::atomic<Time> lease_until;  // The process is runnable until then.
  std::atomic<Time> load_at;
  std::atomic<float> load;    // its recent fraction of the GPU's time, as of load_at
  std::atomic<float> weight;  // see compute::Activity
  std::atomic<std::uint8_t> has_context;
  std::atomic<Control> control;
  std::atomic<std::uint8_t> is_estimated;  // The process is charged the sizes that it asks CUDA for.
  std::atomic<std::uint8_t> flags;
  std::atomic<std::uint32_t> parent;  // the low bits of the id of the share around this one, or zero
  std::atomic<Duration> group_service;
};

// What the scheduler remembers of the share on one GPU; see scheduler::Candidate.
struct alignas(64) Scheduling {
  std::atomic<Time> turn_since;
  std::atomic<Time> charged_at;
  std::atomic<Duration> virtual_time;
  std::atomic<Duration> due;
  std::atomic<Duration> service;
  std::atomic<Time> rests_until;  // because of a ceiling
  std::atomic<Reason> reason;
  std::atomic<Gang> gang;       // on the first of the share's contended GPUs, if that is another
  std::atomic<Gang> gang_here;  // on this GPU
  // These two are those of UsageStats, for which the rest of the account has no room.
  std::atomic<std::uint32_t> gpu_full_refusals;
  std::atomic<std::int64_t> launch_bound;
};

// Time in each of the last five quarters of a second; see usage_stats.cc.
using Window = std::array<std::atomic<std::uint64_t>, 5>;

// What the whole share does on one GPU. Fields without a comment are those of UsageStats, times in
// nanoseconds.
struct Account {
  alignas(64) std::atomic<std::uint64_t> held;  // bytes and a count of changes; see Ledger
  std::atomic<Bytes> peak;
  std::atomic<std::int64_t> refusals;
  std::atomic<std::int64_t> busiest_quarter;
  std::array<std::atomic<std::int64_t>, 3> throttled;
  std::atomic<Time> rate_moved_at;  // when an elastic ceiling last took a step

  alignas(64) std::atomic<Time> paid_until;  // see compute::Meter
  std::atomic<double> rate;                  // the ceiling as a fraction, for the share's other GPUs to read
  std::atomic<std::int64_t> gpu_time;
  Window recent_gpu_time;

  alignas(64) std::atomic<Time> clocked_until;  // Work that shows no launches is charged up to then.
  std::atomic<Time> throttled_until;
  Window recent_throttled;
  std::atomic<std::int32_t> recent_cause;
  std::atomic<std::int32_t> recent_cause_lead;  // microseconds more than the other causes had

  Scheduling scheduling;
  alignas(64) std::array<Usage, kMostProcesses> usage;
};

// The share's switcher threads wait on `word`. `broadcasts` counts the notifications that are for all of
// them.
struct SchedulerFutex {
  std::atomic<std::uint32_t> word;
  std::atomic<std::uint32_t> broadcasts;
};

struct Header {
  std::array<char, kVersion.size()> version;
  std::atomic<std::uint32_t> slots_used;  // no process has had a slot at or past this one
  std::uint32_t is_transient;             // 1 unless the share was made to be kept
  std::atomic<std::uint64_t> boot_key;    // of the boot whose clock the times are from
  std::atomic<Time> progress_at;          // Where launches are held, when work was last seen to finish.
  std::array<std::atomic<std::uint64_t>, kMostGpus> gpu_keys;  // key_of() the UUID of each account's GPU
  std::int64_t spare;
  std::atomic<Time> held_until;  // Until then the share's launches wait, so that its work drains.
  // A bit for each slot, set from a launch until its process has been seen to have no work left.
  std::array<std::atomic<std::uint64_t>, kMostProcesses / 64> working;
  SchedulerFutex scheduler_futex;

  bool is_working(size_t slot) const { return (working[slot / 64] >> slot % 64 & 1) != 0; }
};

// See parking.h.
struct Parking {
  std::atomic<std::uint32_t> futex_word;
  std::atomic<std::uint32_t> request;
  std::atomic<Time> active_at;  // kept only under --park-after
  std::array<char, 240> refusal_cause;
};

// What one process holds and needs of one GPU's memory, for scheduler/residency_plan.h. Only that process
// writes it.
struct Residency {
  enum Flags : std::uint16_t {
    kOutermost = 1,   // This share is the process's outermost.
    kIdle = 2,        // The process has made no call and had no work since active_at.
    kHalted = 4,      // Its calls are held back and its work has ended, so its memory can move at once.
    kTakesTurns = 8,  // It can wait for a turn. An ordinary allocation cannot.
    kGranted = 16,    // It has been given room, and is allocating.
    kParking = 32,
    kParked = 64,      // since turn_since
    kRestoring = 128,  // since turn_since
    kLinked = 256,     // It shares memory with other processes, as the ranks of a job do.
    kHaltsGang = 512,  // It asks the linked processes of its share to halt.
    kHasCallWaiting = 1024,
    kHopeless = 2048,  // It has no prospect of the room that it waits for.
    kInDriver =
        4096,  // A call waits for room inside the driver, so the process cannot halt until it has that.
  };

  using Brief = std::chrono::duration<std::int32_t, std::milli>;

  bool has(Flags flag) const { return (flags & flag) != 0; }

  std::uint64_t gpu_key;
  std::uint64_t innermost;  // the id of the process's innermost share
  Bytes movable;            // what it could swap out now
  Bytes leaving;            // what else takes host memory: it is being copied out, or parked
  Bytes swapped;
  Bytes parkable;         // what parking would free besides
  Bytes wanted;           // what it needs before it can go on
  Bytes wanted_for_good;  // the part of that which it could not give back
  Time seen_at;           // when it last wrote this
  Time active_at;
  Time turn_since;
  Time asking_since;  // zero unless it waits
  Time ticket;        // its place in the order of those that wait
  Brief patience;     // It keeps its memory through idle spells that are shorter.
  Brief last_move;    // how long it took to bring its memory back
  float guarantee;    // of its innermost share, as is the priority
  std::uint8_t priority;
  std::uint16_t flags;
};

struct Swapping {
  struct Entry {
    std::atomic<std::uint32_t> owner;  // a slot plus one, or zero
    Residency residency;
  };

  std::atomic<std::uint32_t> entries_used;
  std::array<std::atomic<Duration>, kMostGpus> waited;  // for memory, by account
  alignas(256) std::array<Entry, kMostProcesses> entries;
};

// A process owns slot N while it holds a lock on byte N of the file.
struct State {
  Header header;
  alignas(512) Parking parking;
  alignas(1024) std::array<std::atomic<std::int32_t>, kMostProcesses> pids;
  std::array<Account, kMostGpus> accounts;
  Swapping swapping;
};

static_assert(std::atomic<Time>::is_always_lock_free && std::atomic<double>::is_always_lock_free);
static_assert(sizeof(Usage) == 64 && sizeof(Swapping::Entry) == 128 && sizeof(State) == 1189888,
              "the layout is a released format");

// FNV-1a, and never zero. One word can be set atomically, where a UUID could not.
constexpr std::uint64_t key_of(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash | 1;
}

}  // namespace aliquot::layout
