#pragma once

// The hooks that concern both limits. Those that concern one are named directly in the annotations.

#include "shim/tenant.h"

namespace aliquot::shim {

inline CUresult launch_kernel(Tenant& tenant, CUfunction function, CUstream handle, Call call) {
  const std::optional<compute::Target> target = tenant.ceiling.find(handle);
  if (!target) return call();
  return tenant.ceiling.run(*target,
                            [&] { return tenant.quota.kernels.launch(target->key.context, function, call); });
}

// Stands for an allocating call, from before its hook asks the driver anything. Under a quota it fails as
// such a question did, or it could take any amount uncharged. No other kind of call is kept from the driver
// so: a context may be broken for good, and the program must still be able to free and reset.
class IfAnswered {
 public:
  IfAnswered(Tenant& tenant, Call call) : tenant_(tenant), call_(call) { driver::take_unanswered_error(); }
  CUresult operator()() const;

 private:
  Tenant& tenant_;
  Call call_;
};

// For a call that shares memory or an event with another process or API.
inline CUresult share_outside(Tenant& tenant, Call call) {
  return tenant.steward.rule_out_after(
      "it has shared memory or an event with another process or API (IPC), which a checkpoint would cut off",
      call);
}

CUresult launch_on_devices(Tenant& tenant, const CUDA_LAUNCH_PARAMS* launches, unsigned count, Call call);
CUresult launch_graph(Tenant& tenant, CUgraphExec graph, CUstream handle, Call call);

CUresult destroy_context(Tenant& tenant, CUcontext context, Call call);
CUresult detach_context(Tenant& tenant, CUcontext context, Call call);
CUresult destroy_green_context(Tenant& tenant, CUgreenCtx green, Call call);
CUresult release_primary(Tenant& tenant, CUdevice device, Call call);
CUresult reset_primary(Tenant& tenant, CUdevice device, Call call);

}  // namespace aliquot::shim
