#include "shim/cuda_hooks.h"

namespace aliquot::shim {
namespace {

using HasEnded = FunctionRef<bool(CUresult)>;

constexpr auto kIfItSucceeds = [](CUresult result) { return result == CUDA_SUCCESS; };

// Green contexts end with their device's primary one.
CUresult end_primary(Tenant& tenant, CUdevice device, Call call, HasEnded has_ended) {
  memory::Contexts& contexts = tenant.quota.contexts;
  return contexts.end_primary(device, [&](bool& ended) {
    return tenant.ceiling.around_teardown([&](CUcontext each) { return !contexts.is_created(each); }, call,
                                          [&](CUresult result) { return ended = has_ended(result); }, device);
  });
}

CUresult end_context(Tenant& tenant, CUcontext context, Call call, HasEnded has_ended) {
  memory::Contexts& contexts = tenant.quota.contexts;
  if (!contexts.is_created(context)) {
    const std::optional<CUdevice> device = contexts.device_of_primary(context);
    return tenant.ceiling.around_teardown(
        [&](CUcontext each) { return each == context; },
        [&] { return device ? release_primary(tenant, *device, call) : call(); }, has_ended);
  }
  return contexts.end_created(context, [&](bool& ended) {
    return tenant.ceiling.around_teardown([&](CUcontext each) { return each == context; }, call,
                                          [&](CUresult result) { return ended = has_ended(result); });
  });
}

bool has_quota(const std::unique_ptr<Membership>& share) {
  const PerGpu<MemorySize>& quota = share->limits().memory;
  return quota.all || !quota.exceptions.empty();
}

}  // namespace

CUresult IfAnswered::operator()() const {
  const auto error = static_cast<CUresult>(driver::take_unanswered_error());
  return error != CUDA_SUCCESS && std::ranges::any_of(tenant_.shares, has_quota) ? error : call_();
}

CUresult launch_on_devices(Tenant& tenant, const CUDA_LAUNCH_PARAMS* launches, unsigned count, Call call) {
  if (launches == nullptr || count == 0 || count > driver::kMostDevices) return call();
  return launch_kernel(tenant, launches->function, launches->hStream,
                       [&] { return launch_on_devices(tenant, launches + 1, count - 1, call); });
}

CUresult launch_graph(Tenant& tenant, CUgraphExec graph, CUstream handle, Call call) {
  const std::optional<compute::Target> target = tenant.ceiling.find(handle);
  if (!target) return call();
  return tenant.ceiling.run(*target, [&] { return tenant.quota.graphs.launch(graph, handle, call); });
}

CUresult destroy_context(Tenant& tenant, CUcontext context, Call call) {
  return end_context(tenant, context, call, kIfItSucceeds);
}

// The context must be current, and stops being so when its last user detaches.
CUresult detach_context(Tenant& tenant, CUcontext context, Call call) {
  return end_context(tenant, context, call, [&](CUresult result) {
    return result == CUDA_SUCCESS && driver::current_context() != context;
  });
}

CUresult destroy_green_context(Tenant& tenant, CUgreenCtx green, Call call) {
  CUcontext context = nullptr;
  if (green == nullptr || real::cuCtxFromGreenCtx(&context, green) != CUDA_SUCCESS) return call();
  const std::optional<CUdevice> device = driver::device_of(context);
  if (!device) return call();
  tenant.quota.contexts.forget_green(context);
  tenant.quota.kernels.forget_all();
  // It holds a reference to the primary context, which may be the last.
  return tenant.ceiling.around_teardown([&](CUcontext each) { return each == context; },
                                        [&] { return release_primary(tenant, *device, call); },
                                        kIfItSucceeds);
}

CUresult release_primary(Tenant& tenant, CUdevice device, Call call) {
  return end_primary(tenant, device, call, [&](CUresult) { return !driver::is_primary_active(device); });
}

CUresult reset_primary(Tenant& tenant, CUdevice device, Call call) {
  return end_primary(tenant, device, call, kIfItSucceeds);
}

}  // namespace aliquot::shim
