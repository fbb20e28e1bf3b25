#pragma once

#include <mutex>
#include <optional>

#include "base/function_ref.h"
#include "memory/charge.h"
#include "share/room.h"

namespace aliquot::memory {

// Whether NVML's figure for the process includes a piece of memory. Managed memory is unlisted.
enum class Listing { kListed, kUnlisted };

// What this process holds on one GPU: the sizes that Aliquot knows, plus whatever more the driver's own
// figure shows. Every change goes through to the shares' ledgers. No lock is held across a driver call.
class Book {
 public:
  // A change that the driver is making now. Unless it is settled, it is taken to have failed.
  class Change {
   public:
    Change(Change&& other) noexcept
        : book_(std::exchange(other.book_, nullptr)),
          size_(other.size_),
          listing_(other.listing_),
          taking_(std::move(other.taking_)) {}
    Change& operator=(Change&&) = delete;
    ~Change() { settle(0); }

    Bytes size() const { return size_; }
    void commit() { settle(size_); }
    // Records what did change, whether or not that fits.
    void settle(Bytes actual);

   private:
    friend class Book;
    Change(Book& book, Bytes size, Listing listing);

    Book* book_;
    Bytes size_;  // negative for a release
    Listing listing_;
    Room::Taking taking_;
  };

  explicit Book(Charge charge, Room* room = nullptr) : charge_(std::move(charge)), room_(room) {}

  Charge& charge() { return charge_; }

  // The listed memory, without changes in progress.
  Bytes held();

  // Nothing if the size does not fit. Zero always does.
  std::optional<Change> reserve(Bytes size, Listing listing = Listing::kListed);
  // The size stays charged until the release is committed.
  Change begin_release(Bytes size, Listing listing = Listing::kListed) { return {*this, -size, listing}; }
  // A change of either sign that has happened.
  void record(Bytes change, Listing listing = Listing::kListed) { Change(*this, 0, listing).settle(change); }

  // Charges what the driver's figure shows beyond the known sizes. Returns by how much that grew, or
  // nothing if there is no figure.
  std::optional<Bytes> reconcile(FunctionRef<std::optional<Bytes>()> read_figure);

  // How far the figure is above the book, with none and with all of the changes in progress.
  struct Excess {
    Bytes most, least;
  };
  std::optional<Excess> excess(FunctionRef<std::optional<Bytes>()> read_figure);

 private:
  Charge charge_;
  Room* room_;

  std::mutex mutex_;
  // Running totals of listed memory. They bound what was held at any moment of a reading of the figure.
  Bytes adds_begun_ = 0, adds_done_ = 0, removals_begun_ = 0, removals_done_ = 0;
  Bytes unexplained_ = 0;
  std::uint64_t readings_begun_ = 0, newest_reading_used_ = 0;
};

}  // namespace aliquot::memory
