#include "cupti/records.h"

#include <cstring>
#include <utility>

#include "base/knobs.h"

namespace sim::cupti {
namespace {

// The newest that the headers have, since a client must cope with records newer than its own.
#if CUPTI_API_VERSION >= 130501
using Kernel = CUpti_ActivityKernel13;
using Copy = CUpti_ActivityMemcpy7;
using PeerCopy = CUpti_ActivityMemcpyPtoP5;
using Memset = CUpti_ActivityMemset5;
#else
using Kernel = CUpti_ActivityKernel9;
using Copy = CUpti_ActivityMemcpy5;
using PeerCopy = CUpti_ActivityMemcpyPtoP4;
using Memset = CUpti_ActivityMemset4;
#endif

CUpti_ActivityMemcpyKind direction_of(const Activity& copy) {
  if (copy.between_gpus) return CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
  if (copy.from_host) return copy.to_host ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOH : CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
  return copy.to_host ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH : CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
}

void describe(Kernel& kernel, const Activity& activity) {
  kernel.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  kernel.name = activity.name;
  kernel.gridX = static_cast<std::int32_t>(activity.grid[0]);
  kernel.gridY = static_cast<std::int32_t>(activity.grid[1]);
  kernel.gridZ = static_cast<std::int32_t>(activity.grid[2]);
  kernel.blockX = static_cast<std::int32_t>(activity.block[0]);
  kernel.blockY = static_cast<std::int32_t>(activity.block[1]);
  kernel.blockZ = static_cast<std::int32_t>(activity.block[2]);
  kernel.dynamicSharedMemory = static_cast<std::int32_t>(activity.bytes);
}

void describe(Memset& memset, const Activity& activity) {
  memset.kind = CUPTI_ACTIVITY_KIND_MEMSET;
  memset.bytes = activity.bytes;
}

template <class AnyCopy>
void describe(AnyCopy& copy, const Activity& activity) {
  copy.kind = activity.between_gpus ? CUPTI_ACTIVITY_KIND_MEMCPY2 : CUPTI_ACTIVITY_KIND_MEMCPY;
  copy.copyKind = direction_of(activity);
  copy.bytes = activity.bytes;
}

}  // namespace

std::size_t size_of(CUpti_ActivityKind kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return sizeof(Kernel);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return sizeof(Copy);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return sizeof(PeerCopy);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return sizeof(Memset);
    default:
      return 0;
  }
}

void Records::set_clock(CUpti_TimestampCallbackFunc clock) {
  const std::lock_guard lock(mutex_);
  clock_ = clock;
}

void Records::set_client(CUpti_BuffersCallbackRequestFunc request,
                         CUpti_BuffersCallbackCompleteFunc complete) {
  const std::lock_guard lock(mutex_);
  request_ = request;
  complete_ = complete;
}

void Records::enable(CUpti_ActivityKind kind, bool is_on) {
  const std::lock_guard lock(mutex_);
  is_enabled_[kind] = is_on;
}

std::uint64_t Records::submit(const Activity& activity, std::uint32_t correlation) {
  const std::lock_guard lock(mutex_);
  Pending& work = pending_[++submitted_] = {activity, correlation};
  if (activity.name != nullptr) work.activity.name = names_.insert(activity.name).first->c_str();
  return submitted_;
}

void Records::finish(std::uint64_t submitted, Nanos start, Nanos end) {
  const std::lock_guard lock(mutex_);
  const auto work = pending_.extract(submitted);
  if (work.empty()) return;
  // Two readings of one clock differ a little, which must not reorder the work of a stream.
  const Nanos reading =
      clock_ != nullptr ? Nanos(clock_()) : std::chrono::system_clock::now().time_since_epoch();
  const Nanos offset = std::chrono::round<std::chrono::minutes>(reading - now());
  write(work.mapped(), (start + offset).count(), (end + offset).count());
}

void Records::flush(bool is_forced) {
  std::unique_lock lock(mutex_);
  if (is_forced) {
    for (const auto& [id, work] : std::exchange(pending_, {})) write(work, 0, 0);
  }
  const std::vector<Buffer> buffers = std::exchange(buffers_, {});
  const CUpti_BuffersCallbackCompleteFunc complete = complete_;
  lock.unlock();
  for (const Buffer& buffer : buffers) complete(nullptr, 0, buffer.start, buffer.size, buffer.filled);
}

std::size_t Records::take_dropped() {
  const std::lock_guard lock(mutex_);
  return std::exchange(dropped_, 0);
}

void Records::write(const Pending& work, std::uint64_t start, std::uint64_t end) {
  const Activity& activity = work.activity;
  const auto write_as = [&](auto record) {
    describe(record, activity);
    record.start = start;
    record.end = end;
    record.deviceId = activity.device;
    record.streamId = activity.stream;
    record.correlationId = work.correlation;
    store(record);
  };
  if (activity.kind == Activity::Kind::kKernel) return write_as(Kernel{});
  if (activity.kind == Activity::Kind::kMemset) return write_as(Memset{});
  return activity.between_gpus ? write_as(PeerCopy{}) : write_as(Copy{});
}

template <class Record>
void Records::store(const Record& record) {
  if (!is_enabled_[record.kind] || request_ == nullptr) return;
  const auto has_room = [&] {
    return !buffers_.empty() && buffers_.back().size - buffers_.back().filled >= sizeof record;
  };
  if (!has_room()) {
    Buffer buffer;
    std::size_t most_records = 0;
    request_(&buffer.start, &buffer.size, &most_records);
    if (buffer.start != nullptr) buffers_.push_back(buffer);
  }
  if (!has_room() || ++stored_ > knobs().cupti_records) {
    ++dropped_;
    return;
  }
  Buffer& buffer = buffers_.back();
  std::memcpy(buffer.start + buffer.filled, &record, sizeof record);
  buffer.filled += sizeof record;
}

}  // namespace sim::cupti
