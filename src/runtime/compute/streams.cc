#include "runtime/compute/streams.h"

#include <pthread.h>

#include "base/numbers.h"

namespace aliquot::compute {
namespace {

struct CacheEntry {
  const Streams* owner;
  std::uint64_t epoch;
  CUstream stream;
  StreamTracker::Key key;
  StreamTracker* tracker;
};
constinit thread_local std::array<CacheEntry, 4> lookup_cache{};

std::uint64_t hash(const void* pointer, std::uint64_t more = 0) {
  return scatter(reinterpret_cast<std::uintptr_t>(pointer) + more);
}

bool depends_on_context(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

StreamTracker::Key key_of(const driver::Stream& stream) {
  StreamTracker::Key key{stream.context, 0};
  if (real::cuStreamGetId(stream.handle, &key.stream_id) != CUDA_SUCCESS) {
    // Drivers before CUDA 12 have no ids.
    key.stream_id = stream.handle == CU_STREAM_PER_THREAD ? pthread_self()
                                                          : reinterpret_cast<std::uintptr_t>(stream.handle);
  }
  return key;
}

}  // namespace

StreamTracker* Streams::find(CUstream stream) {
  CacheEntry& last = lookup_cache[hash(stream) >> 62];
  const std::uint64_t epoch = epoch_;
  if (last.owner == this && last.epoch == epoch && last.stream == stream && open_captures == 0 &&
      last.tracker->serves(last.key) &&
      (!depends_on_context(stream) || driver::current_context() == last.key.context)) [[likely]] {
    return last.tracker;
  }

  const std::optional<driver::Stream> running = driver::running_stream(stream);
  if (!running) return nullptr;
  const StreamTracker::Key key = key_of(*running);
  std::atomic<StreamTracker*>& recent = recent_[hash(key.context, key.stream_id) >> 56];
  StreamTracker* tracker = recent.load(std::memory_order_acquire);
  if (tracker == nullptr || !tracker->serves(key)) recent = tracker = assign(key);
  if (tracker != nullptr) last = {this, epoch, stream, key, tracker};
  return tracker;
}

// Null for a context that the driver rejects.
StreamTracker* Streams::assign(StreamTracker::Key key) {
  // Below this count each stream keeps its tracker, so a launch in progress never finds it reassigned.
  constexpr int kManyTrackers = 256;
  const std::optional<CUdevice> device = driver::device_of(key.context);
  if (!device) return nullptr;
  const std::scoped_lock lock(assigning_);
  int count = 0;
  for (StreamTracker* each = first_; each != nullptr; each = each->next, ++count) {
    if (each->serves(key)) return each;
  }
  for (StreamTracker* each = first_; each != nullptr; each = each->next) {
    const bool is_free = each->context() == nullptr || count >= kManyTrackers;
    if (is_free && each->device() == *device && each->try_reassign(key)) return each;
  }
  auto* added = new StreamTracker(*device, key);
  added->next = first_;
  return first_ = added;
}

Sample Streams::sample(CUdevice device) const {
  Sample all;
  for_each([&](StreamTracker& tracker) {
    if (tracker.device() != device) return;
    all.launches += tracker.take_launches();
    // One busy stream is enough, and querying the others would only slow their launches.
    if (all.is_busy || !(tracker.has_any() || tracker.blocking_launches > 0)) return;
    const Sample one = tracker.sample();
    all = {one.is_busy, all.has_launched || one.has_launched, all.has_unfinished || one.has_unfinished,
           all.launches};
  });
  return all;
}

bool Streams::take_progress(CUdevice device) const {
  bool found = false;
  for_each([&](StreamTracker& tracker) {
    found = (tracker.device() == device && tracker.take_progress()) || found;
  });
  return found;
}

bool Streams::has_any(CUdevice device) const {
  bool found = false;
  for_each([&](const StreamTracker& tracker) {
    found = found || (tracker.device() == device && tracker.has_any());
  });
  return found;
}

}  // namespace aliquot::compute
