#pragma once

#include <exception>

#include "adopt/shares.h"
#include "compute/ceiling.h"
#include "compute/copies.h"
#include "driver/gate.h"
#include "memory/quota.h"
#include "park/steward.h"

namespace aliquot::shim {

// This process as a member of its shares. It joins at its first CUDA call, and a forked child joins anew.
struct Tenant {
  explicit Tenant(adopt::Shares found) : entered(std::move(found)) {}

  adopt::Shares entered;
  Memberships shares = join_shares(entered.folders);
  compute::Ceiling ceiling{shares};
  memory::Quota quota{shares, [this](CUdevice device) { return ceiling.is_idle(device); }};
  park::Steward steward{shares, ceiling, quota};
};

extern constinit Lazy<Tenant> current_tenant;

// Null outside any share. Throws if a share cannot be joined.
Tenant* join();

// For a call that found the card full: makes it again whenever idle shares have made room.
CUresult retry_with_room(Tenant& tenant, Call call);
void count_driver_refusal(const Tenant& tenant);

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
    Tenant* tenant = current_tenant.peek();
    if (tenant == nullptr && (tenant = join()) == nullptr) return driver();
    const CUresult result = hook(*tenant, [&] {
      if (answer.emplace(driver()) == CUDA_ERROR_OUT_OF_MEMORY) [[unlikely]]
        answer = retry_with_room(*tenant, driver);
      return *answer;
    });
    if (answer == CUDA_ERROR_OUT_OF_MEMORY) [[unlikely]]
      count_driver_refusal(*tenant);
    return result;
  } catch (const std::exception& error) {
    const CUresult failure = report(error);
    return answer.value_or(failure);
  }
}

}  // namespace aliquot::shim
