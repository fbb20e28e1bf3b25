#pragma once

// Every call of this process goes through one gate on its way to CUDA or NVML. The gate is closed, with no
// call inside, while any of the process's memory is off the GPU. Queries that touch no memory still pass,
// until the gate is shut for a checkpoint: some calls crash a process that the driver has checkpointed.
//
// A calling thread marks itself as inside and then reads the gate's flags. The parking thread writes the
// flags and then reads the marks. In between it has the kernel fence every thread (membarrier), so a call
// needs no fence of its own, and one of the two threads always sees the other's write.

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "base/clock.h"
#include "base/function_ref.h"
#include "base/numbers.h"

namespace aliquot::driver {

class Gate {
 public:
  // The functions up to fail_waiting_calls() are the parking thread's. `notify` wakes that thread when a call
  // waits.
  void set_notifier(void (*notify)()) { notify_ = notify; }

  // New calls wait. Calls that are inside continue, and so do the calls nested in them.
  void close() { raise_and_fence(kClosed); }
  // Keeps Aliquot's own threads out too.
  void shut() { raise_and_fence(kShut); }
  void unshut() { flags_ &= ~kShut; }
  void open();
  bool has_calls_inside() const;
  bool has_queries_inside() const {
    const std::uint32_t ended = queries_ended_;
    return queries_begun_ != ended;
  }
  std::uint32_t queries_ended() const { return queries_ended_; }
  // The process is exiting, so calls that only free something may return at once while the gate is closed.
  void skip_releases() { flags_ |= kSkipsReleases; }
  bool skips_releases() const { return (flags_.load(std::memory_order_relaxed) & kSkipsReleases) != 0; }
  bool has_calls_waiting() const { return waiting_ > 0; }
  // The driver's thread that checkpoints and restores the process may call Aliquot's exports meanwhile.
  void always_admit(int thread_id) { admitted_thread_ = thread_id; }
  // Makes the waiting calls return this error.
  void fail_waiting_calls(CUresult result);

  // Tells whether any call has begun since watch(). Only the first call takes the slow path.
  void watch() { flags_ |= kWatched; }
  void stop_watching() {
    flags_ &= ~(kWatched | kNotifies);
    ++idle_spell_;
  }
  bool is_untouched() const { return (flags_ & kWatched) != 0; }
  // False if a call has begun since watch().
  bool notify_at_next_call() { return (flags_.fetch_or(kNotifies) & kWatched) != 0; }

  int last_caller() const { return last_caller_; }

  // Some calls may bypass the gate, so no memory may leave the GPU. The cause is null until then.
  void note_way_around(const char* cause) { way_around_ = cause; }
  const char* way_around() const { return way_around_; }

  bool is_shut() const { return (flags_ & kShut) != 0; }

  // For a call that Aliquot holds back, with no lock: the process may be parked meanwhile. Throws
  // std::bad_alloc if the call then fails.
  void wait_outside(FunctionRef<void()> wait);

  void reset_in_child();

  // For callers that cannot hold a Pass. leave() follows only a successful enter().
  CUresult enter();
  void leave() { step_out(); }
  // The same for a query, which is no activity and does not wait. It must stay away from the driver if the
  // gate is shut, unless it is one that a checkpointed driver answers.
  void enter_query();
  // Whether this thread has asked for the free memory since the process went idle. Another thread's query
  // must wake a parked process: a private call to the driver may follow, which Aliquot cannot see.
  void note_polling() const;
  bool is_polling() const;
  void leave_query() { ++queries_ended_; }
  bool has_this_thread_inside();

 private:
  friend class QuickPass;
  friend class OwnPass;

  enum Bits : std::uint32_t { kClosed = 1, kShut = 2, kWatched = 4, kNotifies = 8, kSkipsReleases = 16 };
  static constexpr int kIndexBits = 10;

  // A thread finds its mark by a hash of its thread pointer, which is quicker than a shared library's
  // thread-local variable. The thread releases the mark when it exits.
  struct alignas(64) Mark {
    std::atomic<std::uintptr_t> owner;
    std::atomic<std::uint32_t> depth;
  };

  static std::uintptr_t this_thread() { return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer()); }
  Mark& mark_for(std::uintptr_t thread) { return marks_[scatter(thread) >> (64 - kIndexBits)]; }
  Mark* own_mark();
  void watch_thread_exit();
  static void on_thread_exit(void* round);

  // Both return the thread's depth without this call.
  std::uint32_t step_in();
  std::uint32_t step_out();
  CUresult get_through();
  CUresult wait_until_open();
  void raise_and_fence(Bits bit);
  void announce_change();

  alignas(64) std::atomic<std::uint32_t> flags_{};
  alignas(64) std::atomic<int> unmarked_inside_{};  // Calls of threads that have no mark.
  std::atomic<int> waiting_{};
  std::atomic<std::uint32_t> changes_{};
  std::atomic<std::uint32_t> times_failed_{};
  std::atomic<CUresult> refusal_{};
  std::atomic<void (*)()> notify_{};
  std::atomic<int> admitted_thread_{};
  std::atomic<int> last_caller_{};  // the first thread to call after watch()
  std::atomic<std::uint32_t> idle_spell_{};
  std::atomic<std::uint32_t> queries_begun_{};
  std::atomic<std::uint32_t> queries_ended_{};
  std::atomic<const char*> way_around_{};
  std::array<Mark, 1 << kIndexBits> marks_{};
};

[[gnu::visibility("hidden")]] extern constinit Gate gate;

// The fast path: an open gate, and a thread that has a mark and is not inside yet. False otherwise.
class QuickPass {
 public:
  [[gnu::always_inline]] QuickPass() {
    const std::uintptr_t thread = Gate::this_thread();
    Gate::Mark& mark = gate.mark_for(thread);
    if (mark.owner.load(std::memory_order_relaxed) != thread ||
        mark.depth.load(std::memory_order_relaxed) != 0) [[unlikely]]
      return;
    mark.depth.store(1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (gate.flags_.load(std::memory_order_acquire) == 0) [[likely]] {
      mark_ = &mark;
    } else {
      mark.depth.store(0, std::memory_order_relaxed);
    }
  }
  QuickPass(const QuickPass&) = delete;
  QuickPass& operator=(const QuickPass&) = delete;
  [[gnu::always_inline]] ~QuickPass() {
    if (mark_ != nullptr) mark_->depth.store(0, std::memory_order_release);
  }

  explicit operator bool() const { return mark_ != nullptr; }

 private:
  Gate::Mark* mark_ = nullptr;
};

// One call of the program's. It waits for a parked process to wake.
class Pass {
 public:
  [[gnu::always_inline]] Pass() : refusal_(quick_ ? CUDA_SUCCESS : gate.enter()) {}
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  [[gnu::always_inline]] ~Pass() {
    if (!quick_ && refusal_ == CUDA_SUCCESS) [[unlikely]]
      gate.leave();
  }

  // False if the process could not wake. The call must then return refusal().
  explicit operator bool() const { return refusal_ == CUDA_SUCCESS; }
  CUresult refusal() const { return refusal_; }

 private:
  QuickPass quick_;
  CUresult refusal_;
};

class QueryPass {
 public:
  QueryPass() { gate.enter_query(); }
  QueryPass(const QueryPass&) = delete;
  QueryPass& operator=(const QueryPass&) = delete;
  ~QueryPass() { gate.leave_query(); }
};

// Calls by Aliquot's own threads. They neither wait nor wake the process, and do not count as activity.
class OwnPass {
 public:
  OwnPass() { gate.step_in(); }
  OwnPass(const OwnPass&) = delete;
  OwnPass& operator=(const OwnPass&) = delete;
  ~OwnPass() { gate.step_out(); }

  // No call may be made unless this is true.
  explicit operator bool() const { return !gate.is_shut(); }
};

}  // namespace aliquot::driver
