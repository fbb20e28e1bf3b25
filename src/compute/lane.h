#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "base/clock.h"
#include "compute/captures.h"
#include "driver/cuda_queries.h"

namespace aliquot::compute {

class Pacer;

// Work occupies the GPU. A wait only holds up its stream: a copy to or from the host, a callback, or a
// wait for an event.
enum class Entry { kWork, kWait };

// What all lanes of a process on one GPU have done.
struct Tally {
  std::atomic<std::int64_t> submitted{};
  std::atomic<std::int64_t> finished{};
  std::atomic<Duration> longest_launch{};
  std::atomic<Time> last_finish{};

  std::int64_t queued() const { return submitted - finished; }
};

// Which launches may go without a mark.
struct TailRule {
  Time until;
  Duration longest_gap;  // since the lane's last launch
};

// Follows one stream's progress, by marks: untimed events recorded after its entries.
//
// A mark costs up to 8% of a launch, so in a burst of short kernels most launches have none. The next mark
// covers them. Until then they are the lane's tail, which is followed by querying the stream itself.
//
// A lane is never freed. It is reassigned once it is empty, and emptied when its context ends.
class Lane {
 public:
  struct Key {
    CUcontext context;
    unsigned long long stream_id;
  };

  // The first unfinished entry.
  struct Head {
    Entry entry;
    Time submitted;
    Time since;  // when it came first
  };

  enum class Marked { kDone, kLaneReassigned, kDriverFailed };

  Lane(Pacer& pacer, Tally& tally, Key key)
      : pacer_(pacer), tally_(tally), context_(key.context), stream_id_(key.stream_id) {}

  Pacer& pacer() const { return pacer_; }
  CUcontext context() const { return context_; }
  bool serves(Key key) const { return context_ == key.context && stream_id_ == key.stream_id; }
  bool try_reassign(Key key);

  // Call one of these after submitting an entry. A mark covers the tail and `launches` more.
  bool try_add_to_tail(CUstream stream, TailRule rule);
  Marked mark(Key key, CUstream stream, Entry entry, int launches);

  bool has_tail() const { return launches_ > std::max(work_marked_.load(), tail_ended_at_.load()); }
  std::int64_t launches() const { return launches_; }
  Time last_launch() const { return last_launch_; }
  CUstream tail_stream() const { return tail_stream_; }
  // Once this returns, the stream is not queried again until there is a new tail.
  void drop_tail();

  // Asks the driver what has finished. The thread must be in relaxed capture mode.
  std::optional<Head> poll();
  // Likewise, for a lane without a head.
  std::optional<Head> poll_tail();
  // What the last poll found.
  std::optional<Head> head() const;

  // Events die with their context, so none is queried while a call that may end it is in progress.
  void suspend();
  void resume(bool context_ended);

  Lane* next = nullptr;  // in its pacer's list

 private:
  static constexpr std::uint64_t kCapacity = 1024;

  struct Mark {
    CUevent event;
    Time submitted;
    std::int64_t work_so_far;
    Entry entry;
  };

  Mark& at(std::uint64_t index) { return marks_[index % kCapacity]; }
  bool is_finished(std::uint64_t index);
  void advance();
  void advance_now();
  void finish_up_to(std::uint64_t end, Time now);
  CUevent spare_event();
  CUevent new_event();
  Marked record(CUstream stream, Entry entry, std::int64_t work);
  Marked merge_into_last(CUstream stream, Entry entry, std::int64_t work);
  void count(Mark& mark, std::int64_t work);

  Pacer& pacer_;
  Tally& tally_;
  std::atomic<CUcontext> context_;
  std::atomic<unsigned long long> stream_id_;

  // A ring: marks in [reused_, first_) have spare events, and those in [first_, end_) are unfinished.
  // Launching threads hold the first mutex and pollers the second, so they seldom wait for each other.
  std::array<Mark, kCapacity> marks_{};

  std::atomic<std::int64_t> launches_{};
  std::atomic<Time> last_launch_{};
  std::atomic<CUstream> tail_stream_{};

  std::mutex marking_;
  std::atomic<std::uint64_t> end_{};
  std::uint64_t reused_ = 0;
  std::atomic<std::int64_t> work_marked_{};
  CUevent unused_event_ = nullptr;
  Time thrifty_until_;

  std::mutex polling_;
  std::atomic<std::uint64_t> first_{};
  std::int64_t work_finished_ = 0;
  int suspensions_ = 0;
  std::atomic<std::int64_t> tail_ended_at_{};  // in launches
  Time last_finish_;
  std::atomic<Entry> head_entry_{};
  std::atomic<Time> head_submitted_{};
  std::atomic<Time> head_since_{};  // zero without a head
};

}  // namespace aliquot::compute
