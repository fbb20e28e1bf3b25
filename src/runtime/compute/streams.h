#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "base/numbers.h"
#include "runtime/compute/stream_tracker.h"

namespace aliquot::compute {

// Finds the tracker of a stream. It caches the answer, because three driver queries would add 4% to each
// launch. So it must be told of every capture, and of every stream and context that is destroyed.
class Streams {
 public:
  // Null for a stream that is capturing, whose work does not run now, and for one that the driver rejects.
  // It is inlined because a launch evicts the CPU's caches, so each further page of code costs time.
  [[gnu::always_inline]] StreamTracker* find(CUstream stream) {
    static constinit thread_local std::array<CacheEntry, 4> cache{};
    CacheEntry& last = cache[hash(stream) >> 62];
    const bool depends_on_context =
        stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
    if (last.owner == this && last.epoch == epoch_ && last.stream == stream && open_captures == 0 &&
        last.tracker->serves(last.key) &&
        (!depends_on_context || driver::current_context() == last.key.context)) [[likely]] {
      return last.tracker;
    }
    return look_up(stream, last);
  }

  // Call it before and after a stream or a context ends.
  void forget_handles() { ++epoch_; }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (StreamTracker* tracker = first_; tracker != nullptr; tracker = tracker->next) visit(*tracker);
  }

  // Combines all streams of a device. The thread must be in relaxed capture mode.
  Sample sample(CUdevice device) const;
  bool has_any(CUdevice device) const;
  bool take_progress(CUdevice device) const;

 private:
  struct CacheEntry {
    const Streams* owner;
    std::uint64_t epoch;
    CUstream stream;
    StreamTracker::Key key;
    StreamTracker* tracker;
  };

  static std::uint64_t hash(const void* pointer, std::uint64_t more = 0) {
    return scatter(reinterpret_cast<std::uintptr_t>(pointer) + more);
  }

  StreamTracker* look_up(CUstream stream, CacheEntry& last);
  StreamTracker* assign(StreamTracker::Key key);

  std::atomic<std::uint64_t> epoch_{1};
  std::atomic<StreamTracker*> first_{};
  std::array<std::atomic<StreamTracker*>, 256> recent_{};
  std::mutex assigning_;
};

}  // namespace aliquot::compute
