#include "shim/tenant.h"

#include <pthread.h>

#include "base/container.h"
#include "base/log.h"
#include "share/pid_locks.h"
#include "shim/exports.h"

namespace aliquot::shim {
namespace {

// Nothing is destroyed, since threads that the child does not have may hold its locks.
void leave_in_child() {
  if (Tenant* tenant = current_tenant.abandon()) tenant->steward.leave_to_parent();
  driver::gate.reset_in_child();
}

}  // namespace

constinit Lazy<Tenant> current_tenant;

Tenant* join() {
  if (!adopt::may_be_limited()) return nullptr;
  adopt::Shares shares = adopt::enter_shares();
  if (shares.folders.empty()) return nullptr;
  static constinit std::atomic<bool> watching_forks{};
  if (!watching_forks.exchange(true)) pthread_atfork(nullptr, nullptr, leave_in_child);
  driver::cuda.find_in_advance(declared_names());
  hold_container_lease();  // A command of the host's may have been in the way when this process began.
  Tenant& tenant = current_tenant.get([&] { return std::make_unique<Tenant>(std::move(shares)); });
  for (const auto& share : tenant.shares) announce_pid(share->folder, share->slot);
  return &tenant;
}

CUresult retry_with_room(Tenant& tenant, Call call) {
  constexpr int kMostTries = 32;
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  for (int tries = 0; result == CUDA_ERROR_OUT_OF_MEMORY && tries < kMostTries; ++tries) {
    // A share that was still parking when the last try failed may have finished since.
    const bool has_more_room = park::make_room(tenant.shares, tenant.quota);
    if (has_more_room || tries > 0) result = call();
    if (!has_more_room) break;
  }
  return result;
}

void count_driver_refusal(const Tenant& tenant) {
  for (const auto& share : tenant.shares) share->state.count_driver_refusal();
}

CUresult report(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  try {
    complain(std::string("cannot enforce the share's limits, so CUDA calls fail: ") + error.what());
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  return CUDA_ERROR_NOT_PERMITTED;
}

}  // namespace aliquot::shim
