// What every stream of every process is doing at one instant, and how that moves on with time.
// Nothing here reads a clock or makes a system call.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "base/hardware.h"

namespace sim {

inline constexpr std::uint32_t kOpsPerProcess = 8192;
inline constexpr std::size_t kMostLanes = 1024;

enum class OpKind : std::uint32_t {
  kKernel,  // Occupies the GPU.
  kMeet,    // Occupies the GPU until `count` meets of group `subject` have started, then as a kernel.
  kDelay,   // Takes time without the GPU.
  kAwait,   // Waits until stream `subject` has finished `count` operations.
  kGate,    // Waits until its own process opens it.
};

struct Step {
  OpKind kind = OpKind::kDelay;
  Nanos duration{};
  std::uint32_t subject = 0;
  std::uint64_t count = 0;
};

// A step in a stream's queue, which is a list in its process's table.
struct Op {
  Step step;
  std::uint32_t next;
  // unfinished_tag() at first, then the time at which it finished.
  std::atomic<std::int64_t> finished;
};

// Unique to a place in a stream, so that a process with a stale schedule cannot stamp a reused Op.
constexpr std::int64_t unfinished_tag(std::uint32_t stream, std::uint64_t position) {
  return static_cast<std::int64_t>(1ULL << 63 | std::uint64_t{stream} << 32 | (position & 0xffffffff));
}

using OpTable = std::array<Op, kOpsPerProcess>;

// A process. Slots are reused, serial numbers never.
struct Owner {
  static constexpr std::uint64_t kMpsBit = std::uint64_t{1} << 62;  // of the serial number

  bool is_mps_client() const { return (serial & kMpsBit) != 0; }
  // Who gets a time slice. The clients of MPS have theirs together.
  std::uint64_t party() const { return is_mps_client() ? kMpsBit : serial; }

  std::uint64_t serial = 0;
  std::uint32_t slot = 0;
};

// Busy time: in all, and in the last whole sampling window.
class Meter {
 public:
  static constexpr Nanos kWindow = 200ms;

  void add(Nanos from, Nanos to);
  Nanos total() const { return total_; }
  unsigned percent(Nanos now) const;

 private:
  Nanos total_{};
  std::int64_t window_ = 0;
  Nanos current_{};
  Nanos previous_{};
};

// A stream that has unfinished operations.
struct Lane {
  enum class Phase : std::uint16_t { kTimer, kAwait, kGate, kArrive, kSpin, kRun };

  Owner owner;
  std::uint32_t stream = 0;
  int gpu = 0;
  std::uint32_t head = 0;
  Phase phase = Phase::kGate;
  bool is_paused = false;  // Its channels are disabled.
  std::uint64_t done = 0;
  std::uint64_t submitted = 0;
  Nanos ready_at{};
  Nanos left{};
};

struct Client {
  Owner owner;
  int gpu = 0;
  Meter busy;
};

// The driver's time slicing of one GPU.
struct Slicer {
  std::uint64_t holder = 0;
  Nanos resumes_at{};
  Nanos turn_ends{};
  bool contended = false;
  Meter busy;
};

struct Schedule {
  Nanos time{};
  std::array<Slicer, kGpus> slicers;
  std::vector<Lane> lanes;
  std::vector<Client> clients;

  const Lane* find(std::uint32_t stream) const;
  bool has_finished(std::uint32_t stream, std::uint64_t count) const;
  Meter busy(std::uint64_t serial, int gpu) const;
};

// Moves a schedule on. The streams of the party that holds a GPU all run at once, at full speed.
class Engine {
 public:
  // A forecast leaves no trace in the tables; the real thing stamps each Op with the time it finished.
  enum class Mode { kReal, kForecast };

  Engine(Schedule& schedule, std::span<OpTable> tables, Mode mode)
      : schedule_(schedule), tables_(tables), mode_(mode) {}

  void run_until(Nanos time);
  // Goes to the next change, or to `limit` if that comes first.
  void step(Nanos limit);
  // Adds one operation to a stream. `lane` says where to start if the stream is idle.
  void submit(const Lane& lane);
  void open_gate(std::uint32_t stream);
  void set_paused(std::uint32_t stream, bool is_paused);

 private:
  Op& head_of(const Lane& lane) const;
  Nanos start_of(const Lane& lane) const;
  bool is_served(const Lane& lane) const;
  bool is_over(const Lane& lane) const;
  void begin(Lane& lane, bool was_idle);
  void finish(Lane& lane);
  void arrive(Lane& lane);
  void arbitrate(int gpu);
  void settle();
  void credit(const Lane& lane, Nanos until);

  Schedule& schedule_;
  std::span<OpTable> tables_;
  Mode mode_;
};

}  // namespace sim
