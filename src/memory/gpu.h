#pragma once

#include <array>
#include <functional>

#include "base/lazy.h"
#include "driver/cuda_queries.h"
#include "memory/book.h"
#include "memory/driver_figure.h"

namespace aliquot::memory {

// The driver hands out memory in pages, and grows pools and graph memory in steps.
constexpr Bytes kPage = 2 * kMiB;
constexpr Bytes kPoolStep = 32 * kMiB;

// This process's memory on one GPU: its book, kept true to the driver's figure.
class Gpu {
 public:
  // Gives back memory that is held only as a cache.
  using Reclaim = std::function<void(Gpu&)>;

  // What came of a call whose use of memory only the driver knows.
  struct Measured {
    CUresult result;
    Bytes size = 0;    // now in the book, for the caller to release
    bool fits = true;  // false if the call took the share past its quota
  };

  Gpu(CUdevice device, const std::string& uuid, const Memberships& shares, Reclaim reclaim);

  CUdevice device() const { return device_; }
  const std::string& uuid() const { return uuid_; }
  Bytes resident_threads() const { return resident_threads_; }
  Room& room() { return room_; }
  Book& book() { return book_; }
  DriverFigure& figure() { return figure_; }

  // These two make room before they say no.
  std::optional<Book::Change> reserve(Bytes size, Listing listing = Listing::kListed);
  bool is_within_quota();
  void make_room();

  // Counts a call that the quota makes fail, and returns its result.
  CUresult refuse() {
    book_.charge().note_refusal();
    return CUDA_ERROR_OUT_OF_MEMORY;
  }

  // Reserves the prediction, calls, and charges what more was taken. Without a figure from NVML, that is
  // the fall in the card's free memory, which errs on the high side when a neighbour allocates meanwhile.
  // `promised` is an unlisted charge for memory that this call may take. It ends if that much was taken.
  Measured measure(CUcontext context, Bytes predicted, Call call, std::atomic<Bytes>* promised = nullptr);
  // The reverse, for a call that gives back `size` and perhaps more.
  CUresult measure_release(CUcontext context, Bytes size, Call call);

  // Returns the growth, or nothing if there is no figure.
  std::optional<Bytes> reconcile();
  // For calls that must stay quick however slow NVML is.
  void reconcile_if_quick();
  void reconcile_if_due();

  // For a figure that did not show a context just made. It is then not trusted to show what a call took.
  void note_late_figure() { figure_is_late_ = true; }
  bool is_figure_late() const { return figure_is_late_; }

  // Held while a context of this GPU begins or ends, which the driver does one at a time too.
  std::recursive_mutex& context_mutex() { return context_mutex_; }

 private:
  void reconcile_if_near_quota(Bytes size);

  CUdevice device_;
  std::string uuid_;
  Bytes resident_threads_;
  Room room_;
  Book book_;
  DriverFigure figure_;
  Reclaim reclaim_;
  std::atomic<Time> reconcile_due_{};
  std::atomic<Duration> last_reading_cost_{};
  std::atomic<Bytes> least_left_checked_{kMostBytes};
  std::atomic<bool> nvml_is_slow_{};
  std::atomic<bool> figure_is_late_{};
  std::recursive_mutex context_mutex_;
};

class Gpus {
 public:
  Gpus(const Memberships& shares, Gpu::Reclaim reclaim) : shares_(shares), reclaim_(std::move(reclaim)) {}

  // Null for a device that the driver does not know, so that the program gets the driver's own error.
  Gpu* find(CUdevice device);
  Gpu* find(const CUmemLocation& location);
  Gpu* find_if_used(CUdevice device) const { return gpus_[device].peek(); }

 private:
  const Memberships& shares_;
  Gpu::Reclaim reclaim_;
  std::array<Lazy<Gpu>, driver::kMostDevices> gpus_;
};

}  // namespace aliquot::memory
