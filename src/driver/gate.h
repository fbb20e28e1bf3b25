#pragma once

// Every call of this process goes through one gate on its way to CUDA or NVML. Some calls crash a process
// whose memory the driver has checkpointed, so the gate is shut, with nobody inside, for as long as it is
// parked.
//
// A thread marks itself as inside and then reads the gate's word. Whoever closes the gate writes the word
// and then reads the marks. Between the two, the closer has the kernel fence every thread, so a call needs
// no fence of its own, and one of them always sees the other.

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "base/clock.h"
#include "base/function_ref.h"

namespace aliquot::driver {

class Gate {
 public:
  // The side of the one thread that parks. It is rung when a call begins to wait.
  void set_bell(void (*ring)()) { ring_ = ring; }

  // New calls wait. Those inside go on, with whatever calls they or the driver's callbacks nest in them.
  void close() { raise_and_fence(kClosed); }
  // Aliquot's own threads stay out too.
  void shut() { raise_and_fence(kShut); }
  void open();
  bool has_calls_inside() const;
  bool has_calls_waiting() const { return waiting_ > 0; }
  // The driver's thread that checkpoints and restores the process may call Aliquot's exports as it does.
  void always_admit(int thread_id) { admitted_thread_ = thread_id; }
  // The calls that are waiting return this.
  void turn_away(CUresult result);

  // Tells whether any call has begun since watch(). Only the first pays for it.
  void watch() { word_ |= kWatched; }
  void stop_watching() { word_ &= ~(kWatched | kRings); }
  bool is_untouched() const { return (word_ & kWatched) != 0; }
  // False if that call has come already.
  bool ring_at_next_call() { return (word_.fetch_or(kRings) & kWatched) != 0; }

  // The gate is only as good as the addresses that the program has.
  void note_way_around() { has_way_around_ = true; }
  bool has_way_around() const { return has_way_around_; }

  bool is_shut() const { return (word_ & kShut) != 0; }

  // For a call that Aliquot holds back, with no lock: the process may be parked meanwhile. Throws
  // std::bad_alloc if the call is then turned away.
  void wait_outside(FunctionRef<void()> wait);

  void reset_in_child();

  // What a Pass does, for those who cannot have one. Only a call that has entered leaves.
  CUresult enter();
  void leave() { step_out(); }
  bool has_this_thread_inside();

 private:
  friend class QuickPass;
  friend class OwnPass;

  enum Bits : std::uint32_t { kClosed = 1, kShut = 2, kWatched = 4, kRings = 8 };
  static constexpr int kIndexBits = 10;

  // A thread finds its mark by its address, which is quicker than a library's thread-local variable. It
  // gives the mark up as it ends.
  struct alignas(64) Mark {
    std::atomic<std::uintptr_t> owner;
    std::atomic<std::uint32_t> depth;
  };

  static std::uintptr_t this_thread() { return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer()); }
  Mark& mark_for(std::uintptr_t thread) { return marks_[(thread * 0x9e3779b97f4a7c15) >> (64 - kIndexBits)]; }
  Mark* own_mark();
  void follow_to_its_end();
  static void see_thread_out(void* round);

  // Both return the thread's depth without this call.
  std::uint32_t step_in();
  std::uint32_t step_out();
  CUresult get_through();
  CUresult wait_until_open();
  void raise_and_fence(Bits bit);
  void announce_change();

  alignas(64) std::atomic<std::uint32_t> word_{};
  alignas(64) std::atomic<int> unmarked_inside_{};  // threads whose mark is another's
  std::atomic<int> waiting_{};
  std::atomic<std::uint32_t> changes_{};
  std::atomic<std::uint32_t> times_turned_away_{};
  std::atomic<CUresult> refusal_{};
  std::atomic<void (*)()> ring_{};
  std::atomic<int> admitted_thread_{};
  std::atomic<bool> has_way_around_{};
  std::array<Mark, 1 << kIndexBits> marks_{};
};

[[gnu::visibility("hidden")]] extern constinit Gate gate;

// The usual way in: an open gate, and a thread that has a mark and is not inside yet. False for any other.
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
    if (gate.word_.load(std::memory_order_acquire) == 0) [[likely]] {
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
  Pass() : refusal_(quick_ ? CUDA_SUCCESS : gate.enter()) {}
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() {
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

// Calls by a thread of Aliquot's. They neither wait nor wake the process, and are not its activity.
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
