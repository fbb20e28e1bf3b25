#include "runtime/swap/halt.h"

#include <stdexcept>

#include "driver/gate.h"

namespace aliquot::park {
namespace {

using compute::Parking;
using driver::gate;

}  // namespace

// A call inside the gate, or work on the GPU, may be waiting for a call that the gate keeps out. So the gate
// reopens whenever it does not empty in time, and each attempt waits twice as long. A program that launches
// ahead of the GPU refills its queue in every gap, so the last attempt must be long enough by itself.
bool Halt::drain(Work work, FunctionRef<bool()> is_still_wanted) {
  for (const Duration timeout : kAttempts) {
    // Short work drains without limits. Long work, such as a persistent kernel, stays under its limits.
    if (work == Work::kReleased)
      limiter_.set_parking(timeout < 500ms ? Parking::kUnlimited : Parking::kDraining);
    gate.close();
    for (const Time until = Clock::now() + timeout; Clock::now() < until; sleep_for(500us)) {
      if (!is_still_wanted()) return false;
      if (!gate.has_calls_inside() && limiter_.is_idle()) return true;
    }
    gate.open();
    sleep_for(10ms);
  }
  throw std::runtime_error("its CUDA calls and its work on the GPU did not end within " +
                           format_duration(kLongestDrain));
}

// The limiter tracks only what takes time or waits. A stream may also have a write to memory left.
void Halt::settle_memory() {
  if (!memory_.is_on()) return;
  for (CUcontext context : compute::open_captures == 0 ? memory_.contexts() : std::vector<CUcontext>()) {
    const driver::ScopedContext current(context);
    check(real::cuCtxSynchronize(), "its work on the GPU");
  }
  quota_.gpus.for_each_device(
      [&](CUdevice device, memory::Gpu&) { memory_.pool_cache.give_back(device, 0, {}); });
}

bool Halt::begin(Work work, FunctionRef<bool()> is_still_wanted) {
  if (is_halted_) return true;
  try {
    is_halted_ = drain(work, is_still_wanted);
    if (is_halted_) {
      limiter_.set_parking(Parking::kUnlimited);  // The driver may need the channels to move memory.
      settle_memory();
      quota_.gpus.for_each([](memory::Gpu& gpu) { gpu.freeze(); });
      return true;
    }
  } catch (const std::exception&) {
    end();
    throw;
  }
  end();
  return false;
}

void Halt::shut(FunctionRef<void()> while_waiting) {
  gate.shut();
  for (const Time end = Clock::now() + kLongestDrain; gate.has_calls_inside() || gate.has_queries_inside();
       sleep_for(500us)) {
    if (Clock::now() > end)
      throw std::runtime_error("a call to NVML did not end within " + format_duration(kLongestDrain));
    while_waiting();
  }
}

void Halt::end() {
  is_halted_ = false;
  quota_.gpus.for_each([](memory::Gpu& gpu) { gpu.thaw(); });
  gate.unshut();
  limiter_.set_parking(Parking::kNo);
  gate.open();
}

}  // namespace aliquot::park
