#include "memory/book.h"

namespace aliquot::memory {

Book::Change::Change(Book& book, Bytes size, Listing listing) : book_(&book), size_(size), listing_(listing) {
  if (listing == Listing::kUnlisted || size == 0) return;
  const std::scoped_lock lock(book.mutex_);
  (size > 0 ? book.adds_begun_ : book.removals_begun_) += std::abs(size);
}

void Book::Change::settle(Bytes actual) {
  Book* book = std::exchange(book_, nullptr);
  taking_.reset();
  if (book == nullptr || (size_ == 0 && actual == 0)) return;
  if (listing_ == Listing::kListed) {
    // As if the expected change happened, followed at once by a second that makes up the difference.
    const Bytes difference = actual - size_;
    const std::scoped_lock lock(book->mutex_);
    (size_ > 0 ? book->adds_done_ : book->removals_done_) += std::abs(size_);
    (difference > 0 ? book->adds_begun_ : book->removals_begun_) += std::abs(difference);
    (difference > 0 ? book->adds_done_ : book->removals_done_) += std::abs(difference);
  }
  book->charge_.adjust(actual - std::max<Bytes>(size_, 0));
  if (actual > 0) book->charge_.note_peak();
}

std::optional<Book::Change> Book::reserve(Bytes size, Listing listing) {
  if (size > 0 && !charge_.try_add(size)) return std::nullopt;
  Change change(*this, size, listing);
  if (size > 0 && room_ != nullptr) change.taking_ = room_->take(size);
  return change;
}

Bytes Book::held() {
  const std::scoped_lock lock(mutex_);
  return adds_done_ - removals_done_ + unexplained_;
}

std::optional<Bytes> Book::reconcile(FunctionRef<std::optional<Bytes>()> read_figure) {
  std::unique_lock lock(mutex_);
  const Bytes added_before = adds_done_, removed_before = removals_done_;
  const std::uint64_t reading = ++readings_begun_;
  lock.unlock();
  const std::optional<Bytes> figure = read_figure();
  if (!figure) return std::nullopt;
  lock.lock();
  if (reading < newest_reading_used_) return 0;
  newest_reading_used_ = reading;

  const Bytes least_known = added_before - removals_begun_, most_known = adds_begun_ - removed_before;
  // Never below zero: a driver that reports late must not cancel what is known to be held.
  const Bytes unexplained =
      std::max<Bytes>(std::clamp(unexplained_, *figure - most_known, *figure - least_known), 0);
  const Bytes growth = unexplained - std::exchange(unexplained_, unexplained);
  charge_.adjust(growth);
  if (growth > 0) charge_.note_peak();
  return growth;
}

std::optional<Book::Excess> Book::excess(FunctionRef<std::optional<Bytes>()> read_figure) {
  std::unique_lock lock(mutex_);
  const Bytes added_before = adds_done_, removed_before = removals_done_;
  lock.unlock();
  const std::optional<Bytes> figure = read_figure();
  if (!figure) return std::nullopt;
  lock.lock();
  return Excess{*figure - (added_before - removals_begun_),
                *figure - (adds_begun_ - removed_before) - unexplained_};
}

}  // namespace aliquot::memory
