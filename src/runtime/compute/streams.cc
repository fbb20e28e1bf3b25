#include "runtime/compute/streams.h"

#include <pthread.h>

namespace aliquot::compute {
namespace {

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

StreamTracker* Streams::look_up(CUstream stream, CacheEntry& last) {
  const std::uint64_t epoch = epoch_;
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
