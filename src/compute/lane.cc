#include "compute/lane.h"

#include <utility>

namespace aliquot::compute {

bool Lane::try_reassign(Key key) {
  const std::unique_lock marking(marking_, std::try_to_lock);
  if (!marking || first_ != end_ || has_tail() || (context_ != nullptr && context_ != key.context))
    return false;
  context_ = key.context;
  stream_id_ = key.stream_id;
  return true;
}

CUevent Lane::spare_event() {
  if (unused_event_ != nullptr) return std::exchange(unused_event_, nullptr);
  const auto has_spare = [&] { return reused_ < first_.load(std::memory_order_acquire); };
  if (!has_spare() && Clock::now() < thrifty_until_) advance_now();
  return has_spare() ? at(reused_++).event : new_event();
}

// While other threads launch, the driver takes a millisecond or two for this. So for a hundred times as long,
// the lane first looks for an event that has finished.
CUevent Lane::new_event() {
  const Time began = Clock::now();
  const driver::ScopedContext scope(context_);  // An event must belong to its stream's context.
  CUevent event = nullptr;
  const CUresult result = real::cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  thrifty_until_ = began + 100 * (Clock::now() - began);
  return result == CUDA_SUCCESS ? event : nullptr;
}

bool Lane::try_add_to_tail(CUstream stream, TailRule rule) {
  constexpr std::int64_t kLongestTail = 15;
  const Time now = Clock::now();
  const Time previous = last_launch_.load(std::memory_order_relaxed);
  last_launch_.store(now, std::memory_order_relaxed);
  // Another thread cannot query a per-thread stream.
  if (now >= rule.until || now - previous > rule.longest_gap || launches_ - work_marked_ >= kLongestTail ||
      stream == CU_STREAM_PER_THREAD || is_any_capture_open()) {
    return false;
  }
  tail_stream_.store(stream, std::memory_order_relaxed);
  ++launches_;
  return true;
}

void Lane::count(Mark& mark, std::int64_t work) {
  mark.work_so_far = work;
  tally_.submitted += work - work_marked_;
  work_marked_.store(work, std::memory_order_relaxed);
}

Lane::Marked Lane::mark(Key key, CUstream stream, Entry entry, int launches) {
  const std::scoped_lock marking(marking_);
  if (!serves(key)) return Marked::kLaneReassigned;
  // A launch with a mark of its own is never part of the tail, even for a moment.
  const std::int64_t work = launches_ + launches;
  const Marked marked = record(stream, entry, work);
  if (marked == Marked::kDone) launches_ += launches;
  return marked;
}

Lane::Marked Lane::record(CUstream stream, Entry entry, std::int64_t work) {
  const std::uint64_t end = end_.load(std::memory_order_relaxed);
  if (end - first_.load(std::memory_order_acquire) == kCapacity) [[unlikely]] {
    advance_now();
    if (end - first_ == kCapacity) return merge_into_last(stream, entry, work);
  }
  CUevent event = spare_event();
  if (event == nullptr || real::cuEventRecord(event, stream) != CUDA_SUCCESS) [[unlikely]] {
    unused_event_ = event;
    return Marked::kDriverFailed;
  }
  at(end) = {event, Clock::now(), 0, entry};
  count(at(end), work);
  end_.store(end + 1, std::memory_order_release);
  return Marked::kDone;
}

Lane::Marked Lane::merge_into_last(CUstream stream, Entry entry, std::int64_t work) {
  Mark& last = at(end_ - 1);
  if (real::cuEventRecord(last.event, stream) != CUDA_SUCCESS) return Marked::kDriverFailed;
  if (entry == Entry::kWork) last.entry = entry;
  count(last, work);
  return Marked::kDone;
}

// Any other error means that the context has failed, and runs nothing more.
bool Lane::is_finished(std::uint64_t index) {
  return real::cuEventQuery(at(index).event) != CUDA_ERROR_NOT_READY;
}

void Lane::finish_up_to(std::uint64_t end, Time now) {
  if (const std::optional<Head> done = head(); done && done->entry == Entry::kWork) {
    tally_.longest_launch = std::max(tally_.longest_launch.load(), now - done->since);
  }
  const std::int64_t work = at(end - 1).work_so_far;
  tally_.finished += work - std::exchange(work_finished_, work);
  tally_.last_finish = last_finish_ = now;
  first_.store(end, std::memory_order_release);
}

void Lane::advance() {
  const std::uint64_t first = first_, end = end_.load(std::memory_order_acquire);
  if (first == end || suspensions_ > 0) return;
  std::uint64_t low = first, high = end;  // Marks before low are finished; the one at high is not.
  for (std::uint64_t probe = first; low < high; probe = probe == first ? end - 1 : (low + high) / 2) {
    if (is_finished(probe)) {
      low = probe + 1;
    } else {
      high = probe;
    }
  }
  if (low == first && head_since_.load() != Time{}) return;

  const Time now = Clock::now();
  if (low > first) finish_up_to(low, now);
  if (low < end) {
    head_entry_ = at(low).entry;
    head_submitted_ = at(low).submitted;
  }
  head_since_ = low == end ? Time{} : low == first ? at(low).submitted : now;
}

// For a launching thread, which waits for a poll that is under way.
void Lane::advance_now() {
  const std::scoped_lock polling(polling_);
  const driver::RelaxedCapture relaxed;
  advance();
}

std::optional<Lane::Head> Lane::poll() {
  if (first_ != end_) {
    if (const std::unique_lock polling(polling_, std::try_to_lock); polling) advance();
  }
  return head();
}

std::optional<Lane::Head> Lane::poll_tail() {
  if (!has_tail()) return std::nullopt;
  const std::unique_lock polling(polling_, std::try_to_lock);
  if (!polling || !has_tail()) return std::nullopt;
  const std::int64_t launches = launches_;
  const Time submitted = last_launch_;
  if (suspensions_ == 0 && !is_any_capture_open()) {
    // The legacy stream's handle means nothing without its context.
    const driver::ScopedContext scope(context_);
    CUstream stream = tail_stream_;
    if (driver::is_running(stream) && real::cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
      return Head{Entry::kWork, submitted, std::max(submitted, last_finish_)};
    }
  }
  tail_ended_at_ = launches;
  return std::nullopt;
}

void Lane::drop_tail() {
  const std::scoped_lock polling(polling_);
  tail_ended_at_ = launches_.load();
}

std::optional<Lane::Head> Lane::head() const {
  const Time since = head_since_;
  if (since == Time{}) return std::nullopt;
  return Head{head_entry_, head_submitted_, since};
}

void Lane::suspend() {
  const std::scoped_lock polling(polling_);
  const driver::RelaxedCapture relaxed;
  advance();
  ++suspensions_;
}

void Lane::resume(bool context_ended) {
  std::unique_lock marking(marking_, std::defer_lock);
  if (context_ended) marking.lock();
  const std::scoped_lock polling(polling_);
  --suspensions_;
  if (!context_ended) return;
  if (first_ != end_) finish_up_to(end_, Clock::now());
  head_since_ = Time{};
  tail_ended_at_ = launches_.load();
  reused_ = end_;
  unused_event_ = nullptr;
  context_ = nullptr;
}

}  // namespace aliquot::compute
