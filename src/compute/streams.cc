#include "compute/streams.h"

#include <pthread.h>

namespace aliquot::compute {
namespace {

struct Remembered {
  const Streams* owner;
  std::uint64_t epoch;
  Target target;
};
constinit thread_local std::array<Remembered, 4> remembered{};

std::uint64_t hash(const void* pointer, std::uint64_t more = 0) {
  return (reinterpret_cast<std::uintptr_t>(pointer) + more) * 0x9e3779b97f4a7c15;
}

bool depends_on_context(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

Lane::Key key_of(const driver::Stream& stream) {
  Lane::Key key{stream.context, 0};
  if (real::cuStreamGetId(stream.handle, &key.stream_id) != CUDA_SUCCESS) {
    // Drivers before CUDA 12 have no ids.
    key.stream_id = stream.handle == CU_STREAM_PER_THREAD ? pthread_self()
                                                          : reinterpret_cast<std::uintptr_t>(stream.handle);
  }
  return key;
}

}  // namespace

std::optional<Target> Streams::find(CUstream stream) {
  Remembered& last = remembered[hash(stream) >> 62];
  const std::uint64_t epoch = epoch_;
  if (last.owner == this && last.epoch == epoch && last.target.stream == stream && !is_any_capture_open() &&
      last.target.lane->serves(last.target.key) &&
      (!depends_on_context(stream) || driver::current_context() == last.target.key.context)) [[likely]] {
    return last.target;
  }
  const std::optional<Target> target = ask_driver(stream);
  if (target) last = {this, epoch, *target};
  return target;
}

std::optional<Target> Streams::ask_driver(CUstream stream) {
  const std::optional<driver::Stream> running = driver::running_stream(stream);
  if (!running) return std::nullopt;
  const Lane::Key key = key_of(*running);
  std::atomic<Lane*>& recent = recent_lanes_[hash(key.context, key.stream_id) >> 56];
  Lane* lane = recent.load(std::memory_order_acquire);
  if (lane == nullptr || !lane->serves(key)) recent = lane = assign_lane(key);
  return lane != nullptr ? std::optional(Target{stream, key, lane}) : std::nullopt;
}

// Null for a context that the driver rejects.
Lane* Streams::assign_lane(Lane::Key key) {
  const std::optional<CUdevice> device = driver::device_of(key.context);
  if (!device) return nullptr;
  Pacer& pacer = pacers_.at(*device).get(
      [&] { return std::make_unique<Pacer>(shares_, *device, driver::known_uuid_of(*device)); });
  const std::scoped_lock lock(assigning_);
  sampler_.start();
  return &pacer.lane_for(key);
}

}  // namespace aliquot::compute
