#include "memory/gpu.h"

#include <stdexcept>

namespace aliquot::memory {
namespace {

// A quota in percent is of the size that nvidia-smi shows.
Bytes whole_card(CUdevice device, const std::string& uuid) {
  const std::optional<driver::CardMemory> memory = driver::memory_of(driver::open_card(uuid));
  return memory ? memory->total : driver::card_size(device);
}

}  // namespace

Gpu::Gpu(CUdevice device, const std::string& uuid, const Memberships& shares, Reclaim reclaim)
    : device_(device),
      uuid_(uuid),
      resident_threads_(driver::resident_threads(device)),
      room_(shares.front()->folder, uuid),
      book_(Charge(shares, uuid, [=] { return whole_card(device, uuid); }), &room_),
      figure_(uuid),
      reclaim_(std::move(reclaim)) {}

std::optional<Book::Change> Gpu::reserve(Bytes size, Listing listing) {
  if (size > 0 && !figure_is_late_) reconcile_if_near_quota(size);
  if (auto change = book_.reserve(size, listing)) return change;
  make_room();
  return book_.reserve(size, listing);
}

bool Gpu::is_within_quota() {
  if (book_.charge().left() >= 0) return true;
  make_room();
  return book_.charge().left() >= 0;
}

void Gpu::make_room() {
  const driver::RelaxedCapture relaxed;
  reclaim_(*this);
  reconcile_if_quick();
  book_.charge().forget_the_dead();
}

Gpu::Measured Gpu::measure(CUcontext context, Bytes predicted, Call call, std::atomic<Bytes>* promised) {
  std::optional<Book::Change> change = reserve(predicted);
  if (!change) return {refuse()};
  const Room::Taking taking = predicted == 0 ? room_.take(0) : nullptr;
  const std::optional<Bytes> free_before = driver::card_free(context);
  const Bytes left_before = book_.charge().left();
  Measured measured{call()};
  if (measured.result != CUDA_SUCCESS) return measured;
  change->commit();
  measured.size = predicted;

  // The card's free memory is far quicker to read than the figure, and most such calls take nothing.
  const std::optional<Bytes> free_after = driver::card_free(context);
  const bool has_readings = free_before && free_after;
  const Bytes excess = has_readings ? *free_before - *free_after - predicted : 0;
  if (has_readings && excess == 0) return measured;
  const Bytes taken_by_share_meanwhile = std::max<Bytes>(left_before - book_.charge().left(), 0);
  const std::optional<Bytes> growth = reconcile();
  if (!growth || figure_is_late_) {
    const Bytes guess = predicted > 0 ? 0 : std::max<Bytes>(excess - taken_by_share_meanwhile, 0);
    book_.record(guess);
    measured.size += guess;
  }
  if (promised != nullptr && std::max(growth.value_or(0), measured.size - predicted) >= *promised) {
    book_.record(-promised->exchange(0), Listing::kUnlisted);
  }
  measured.fits = (excess <= 0 && growth.value_or(0) <= 0) || is_within_quota();
  return measured;
}

CUresult Gpu::measure_release(CUcontext context, Bytes size, Call call) {
  Book::Change change = book_.begin_release(size);
  const Bytes free_before = driver::card_free(context).value_or(0);
  const CUresult result = call();
  if (result != CUDA_SUCCESS) return result;
  change.commit();
  if (driver::card_free(context) != free_before + size) reconcile();
  return result;
}

std::optional<Bytes> Gpu::reconcile() {
  const Time start = Clock::now();
  const std::optional<Bytes> growth = book_.reconcile([&] { return figure_.read(); });
  const Time end = Clock::now();
  // The lesser of two, so that being descheduled once does not pass for a slow NVML.
  const Duration cost = std::min(end - start, last_reading_cost_.exchange(end - start));
  nvml_is_slow_ = cost > 2ms;
  reconcile_due_ = end + std::max<Duration>(20ms, 200 * cost);
  return growth;
}

void Gpu::reconcile_if_quick() {
  if (nvml_is_slow_) {
    reconcile_if_due();
  } else {
    reconcile();
  }
}

void Gpu::reconcile_if_due() {
  const Time now = Clock::now();
  Time due = reconcile_due_;
  if (now >= due && reconcile_due_.compare_exchange_strong(due, now + 1s)) reconcile();
}

// A burst of allocations can fill the quota between two readings, and what the driver took just before would
// then lie above it. Only a new low is checked, so a job that stays near its quota is not slowed.
void Gpu::reconcile_if_near_quota(Bytes size) {
  constexpr Bytes kNear = 256 * kMiB;
  const Bytes left = book_.charge().left() - size;
  if (left >= kNear) {
    least_left_checked_ = kMostBytes;
  } else if (left >= 0 && left < least_left_checked_) {
    // NVML is slow on a card with many processes. It is then read each time the room left has halved.
    if (nvml_is_slow_ && left > least_left_checked_ / 2) return;
    least_left_checked_ = left;
    reconcile();
  }
}

Gpu* Gpus::find(CUdevice device) {
  if (device < 0) return nullptr;
  if (Gpu* gpu = device < driver::kMostDevices ? gpus_[device].peek() : nullptr) return gpu;
  if (CUdevice valid = 0; real::cuDeviceGet(&valid, device) != CUDA_SUCCESS) return nullptr;
  if (device >= driver::kMostDevices) {
    throw std::runtime_error("a process can use only the first " + std::to_string(driver::kMostDevices) +
                             " GPUs that it sees; choose among them with CUDA_VISIBLE_DEVICES");
  }
  const std::string uuid = driver::known_uuid_of(device);
  return &gpus_[device].get([&] { return std::make_unique<Gpu>(device, uuid, shares_, reclaim_); });
}

Gpu* Gpus::find(const CUmemLocation& location) {
  const std::optional<CUdevice> device = driver::device_at(location);
  return device ? find(*device) : nullptr;
}

}  // namespace aliquot::memory
