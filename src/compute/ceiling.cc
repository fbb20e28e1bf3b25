#include "compute/ceiling.h"

#include <pthread.h>

#include "base/log.h"

namespace aliquot::compute {

Lane::Key Ceiling::key_of(const driver::Stream& stream) {
  Lane::Key key{stream.context, 0};
  if (real::cuStreamGetId(stream.handle, &key.stream_id) != CUDA_SUCCESS) [[unlikely]] {
    // Drivers before CUDA 12 have no ids.
    key.stream_id = stream.handle == CU_STREAM_PER_THREAD ? pthread_self()
                                                          : reinterpret_cast<std::uintptr_t>(stream.handle);
  }
  return key;
}

Lane* Ceiling::find_lane(Lane::Key key) {
  const std::uint64_t hash =
      (reinterpret_cast<std::uintptr_t>(key.context) + key.stream_id) * 0x9e3779b97f4a7c15;
  std::atomic<Lane*>& recent = recent_lanes_[hash >> 56];
  Lane* lane = recent.load(std::memory_order_acquire);
  if (lane == nullptr || !lane->serves(key)) [[unlikely]]
    recent = lane = assign_lane(key);
  return lane;
}

// Null for a context that the driver rejects.
Lane* Ceiling::assign_lane(Lane::Key key) {
  const std::optional<CUdevice> device = driver::device_of(key.context);
  if (!device) return nullptr;
  Pacer& pacer = pacers_.at(*device).get([&] {
    const std::optional<std::string> uuid = driver::uuid_of(*device);
    if (!uuid)
      throw std::runtime_error("the driver does not tell the UUID of device " + std::to_string(*device));
    return std::make_unique<Pacer>(shares_, *uuid);
  });
  const std::scoped_lock lock(assigning_);
  sampler_.start();
  return &pacer.lane_for(key);
}

void Ceiling::mark(Lane* lane, Lane::Key key, CUstream stream, Entry entry) {
  for (; lane != nullptr; lane = find_lane(key)) {
    const Lane::Marked marked = lane->mark(key, stream, entry);
    if (marked == Lane::Marked::kLaneReassigned) continue;
    if (entry == Entry::kWait) return;
    if (marked == Lane::Marked::kDriverFailed && lane->pacer().has_ceiling()) {
      complain(
          "the driver would not record an event, so some GPU time is estimated and the job may run slowly");
      lane->pacer().assume_busy();
    }
    return sampler_.wake();
  }
}

CUresult Ceiling::run(const driver::Stream& stream, Call call) {
  if (sampler_.exiting()) return call();
  const Lane::Key key = key_of(stream);
  Lane* lane = find_lane(key);
  if (lane != nullptr) lane->pacer().admit(*lane, sampler_.exiting());
  const CUresult result = call();
  if (result == CUDA_SUCCESS) mark(lane, key, stream.handle, Entry::kWork);
  return result;
}

CUresult Ceiling::submit(Entry entry, CUstream handle, Call call) {
  if (entry == Entry::kWork) {
    const std::optional<driver::Stream> stream = driver::running_stream(handle);
    return stream ? run(*stream, call) : call();
  }
  // The stream is examined afterwards, because waiting for an event can draw it into a capture.
  const CUresult result = call();
  if (result != CUDA_SUCCESS || sampler_.exiting()) return result;
  if (const std::optional<driver::Stream> stream = driver::running_stream(handle)) {
    const Lane::Key key = key_of(*stream);
    mark(find_lane(key), key, handle, Entry::kWait);
  }
  return result;
}

CUresult Ceiling::around_teardown(FunctionRef<bool(CUcontext)> is_affected, Call call,
                                  FunctionRef<bool(CUresult)> has_ended, std::optional<CUdevice> only_on) {
  std::vector<Lane*> affected;
  for (CUdevice device = 0; device < driver::kMostDevices; ++device) {
    const Pacer* pacer = only_on.value_or(device) == device ? pacers_[device].peek() : nullptr;
    for (Lane* lane = pacer != nullptr ? pacer->lanes() : nullptr; lane != nullptr; lane = lane->next) {
      if (lane->context() != nullptr && is_affected(lane->context())) affected.push_back(lane);
    }
  }
  for (Lane* lane : affected) lane->suspend();
  const CUresult result = call();
  const bool ended = has_ended(result);
  for (Lane* lane : affected) lane->resume(ended);
  return result;
}

}  // namespace aliquot::compute
