#pragma once

#include <exception>

#include "driver/gate.h"
#include "runtime/compute/copies.h"
#include "runtime/compute/limiter.h"
#include "runtime/entry/call_context.h"
#include "runtime/entry/kernel_hook.h"
#include "runtime/entry/own_shares.h"
#include "runtime/memory/quota.h"
#include "runtime/swap/parking_thread.h"

namespace aliquot::shim {

// This process as a member of its shares. It joins at its first CUDA call, or when it first takes GPU memory
// in another way. A forked child joins anew.
struct Runtime {
  explicit Runtime(OwnShares found) : entered(std::move(found)) {}

  OwnShares entered;
  Memberships shares = join_shares(entered.folders);
  compute::Limiter limiter{shares, kernel_objects(), [](Duration held) { call_context.time_held += held; }};
  memory::Quota quota{shares, kernel_objects()};
  park::SwappableMemory swappable{shares, quota};
  park::ParkingThread parking_thread{shares, limiter, quota, swappable};
};

extern constinit Lazy<Runtime> current_runtime;

// Null outside any share. Throws if a share cannot be joined.
Runtime* join();

// The same, but quick once the process has joined.
[[gnu::always_inline]] inline Runtime* joined() {
  Runtime* runtime = current_runtime.peek();
  return runtime != nullptr ? runtime : join();
}

// Applies the shares' limits to the process's requests to the kernel module.
class KernelObserver final : public kernel::Observer {
 public:
  void allocate(const std::string& uuid, Bytes size, Request request) override;
  void release(const std::string& uuid, Bytes size) override;
  bool waits_for_room() override;
  bool is_hooked_call() override;
  void note_unhooked_work(const std::string& uuid) override;
};

// For a call that has run out of memory: repeats the call while freeing the process's caches, or moving other
// processes' memory to the host, makes room. `is_movable` says that the call's own memory can be swapped.
CUresult retry_with_room(Runtime& runtime, Call call, bool is_movable = false);

// Tells the user of a failure of Aliquot's own, and returns the program's error code for it.
CUresult report(const std::exception& error);

// Runs a hook inside a share, and the plain call outside. If the hook fails before it reaches the driver,
// so does the call: a limit is never dropped quietly.
template <class Driver, class Hook>
CUresult intercept(const Driver& driver, const Hook& hook) {
  const driver::Pass pass;
  if (!pass) [[unlikely]]
    return pass.refusal();
  std::optional<CUresult> answer;
  try {
    Runtime* runtime = joined();
    if (runtime == nullptr) return driver();
    return hook(*runtime, [&] {
      if (answer.emplace(driver()) == CUDA_ERROR_OUT_OF_MEMORY) [[unlikely]]
        answer = retry_with_room(*runtime, driver);
      return *answer;
    });
  } catch (const std::exception& error) {
    const CUresult failure = report(error);
    return answer.value_or(failure);
  }
}

}  // namespace aliquot::shim
