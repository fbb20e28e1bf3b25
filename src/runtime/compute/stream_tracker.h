#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "driver/cuda_queries.h"
#include "runtime/compute/activity.h"
#include "runtime/compute/captures.h"
#include "runtime/compute/holding.h"

namespace aliquot::compute {

// Work occupies the GPU. A wait only holds up its stream: a copy to or from the host, a callback, or a wait
// for an event.
enum class Entry { kWork, kWait };

// Tracks whether one stream has work. A launch only sets a flag, and a sample queries the stream. Events are
// recorded and queried instead where that is not enough: around waits, during captures, for a per-thread
// stream, and after the stream is destroyed.
//
// A tracker is never freed. It is reassigned once it is empty, and emptied when its context ends.
class StreamTracker {
 public:
  struct Key {
    CUcontext context;
    unsigned long long stream_id;
  };

  StreamTracker(CUdevice device, Key key)
      : device_(device), context_(key.context), stream_id_(key.stream_id) {}

  CUdevice device() const { return device_; }
  CUcontext context() const { return context_; }
  [[gnu::always_inline]] bool serves(Key key) const {
    return context_ == key.context && stream_id_ == key.stream_id;
  }
  bool try_reassign(Key key);

  // Whether the stream has had launches that no event follows, and that no sample has seen finish.
  bool has_launches() const { return has_launches_.load(std::memory_order_relaxed); }
  CUstream stream() const { return stream_; }
  void note_launch(CUstream stream);
  // Threads that launch at the same moment may be counted as one. Only the sampler takes the count.
  [[gnu::always_inline]] void count_launch() {
    launches_.store(launches_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  unsigned take_launches() {
    const unsigned all = launches_.load(std::memory_order_relaxed);
    return all - std::exchange(launches_taken_, all);
  }
  bool has_any() const { return has_launches_ || has_events_; }

  // Records an event at the end of the stream. It replaces the previous event if that is of the same kind.
  void record(CUstream stream, Entry entry);
  // Records an event after the flagged launches, if any. From then on the event is queried, not the stream.
  void record_launches();
  // The same, but gives up if the sampler holds the lock in a blocked query.
  void record_launches_unless_stuck();
  // Records an event after the launches, which no later event replaces.
  void end_batch();

  // The thread must be in relaxed capture mode for these three.
  Sample sample();
  bool is_finished();
  // Zero if the stream is blocked in a wait.
  size_t unfinished_batches();

  // Whether an event has been seen to finish since the last call.
  bool take_progress() {
    return has_progressed_.load(std::memory_order_relaxed) && has_progressed_.exchange(false);
  }

  // Events die with their context, so none is queried while a call that may end it is in progress.
  void suspend();
  void resume(bool context_ended);

  StreamTracker* next = nullptr;

  // Launches in progress under CUDA_LAUNCH_BLOCKING, which return only when the kernel has run.
  std::atomic<int> blocking_launches{};
  // Used only where launches are held.
  Batches batches;

 private:
  struct Event {
    CUevent handle;
    Entry entry;
    bool ends_batch = false;
  };

  // The caller of these holds the mutex.
  void add_event(CUstream stream, Entry entry);
  void add_launches();
  void drop_finished();

  CUdevice device_;
  std::atomic<CUcontext> context_;
  std::atomic<unsigned long long> stream_id_;
  std::atomic<bool> has_launches_{};
  std::atomic<bool> has_events_{};
  std::atomic<bool> has_progressed_{};
  std::atomic<CUstream> stream_{};
  std::atomic<unsigned> launches_{};
  unsigned launches_taken_ = 0;

  std::mutex mutex_;
  std::deque<Event> events_;
  std::vector<CUevent> spare_events_;
  bool has_finished_work_ = false;  // since the last sample
  bool was_busy_ = false;
  Time untracked_until_;
  int suspensions_ = 0;
};

}  // namespace aliquot::compute
