// Contexts, their limits, and peer access.
#include "cuda/core/capture.h"
#include "cuda/core/memory.h"

namespace sim::cuda {
namespace {

constexpr Bytes kLargestStack = 512 * 1024;
constexpr int kGreatestPriority = -5;

void create(CUcontext* handle, unsigned flags, CUdevice device) {
  require(handle != nullptr && flags <= CU_CTX_FLAGS_MASK);
  *handle = create_context(device, flags);
}

void retain(CUcontext* handle, CUdevice device) {
  require(handle != nullptr);
  *handle = retain_primary(device);
}

void destroy(CUcontext handle) {
  require(handle == nullptr || !context_at(handle).primary, CUDA_ERROR_INVALID_CONTEXT);
  destroy_context(handle);
}

void synchronize(const Context& context) {
  check_not_capturing(context);
  check_unsafe_call();
  wait_for(context);
  finish_frees();
}

void set_limit(Context& context, CUlimit limit, Bytes value) {
  require(limit < CU_LIMIT_MAX);
  if (limit == CU_LIMIT_STACK_SIZE) {
    require(value <= kLargestStack);
    return context.resize_stack(round_up(value, 16));
  }
  require(limit != CU_LIMIT_MALLOC_HEAP_SIZE || context.heap.bytes() == 0);
  context.limits[limit] = value;
}

Bytes limit_of(Context& context, CUlimit limit) {
  require(limit < CU_LIMIT_MAX);
  return context.limits[limit];
}

}  // namespace

SIM_CUDA(cuCtxCreate_v2, (CUcontext * handle, unsigned flags, CUdevice device), create(handle, flags, device))
SIM_CUDA(cuCtxDestroy, (CUcontext handle), destroy(handle))
SIM_CUDA(cuCtxDestroy_v2, (CUcontext handle), destroy(handle))
SIM_CUDA(cuCtxDetach, (CUcontext handle), destroy(handle))

SIM_CUDA(cuDevicePrimaryCtxRetain, (CUcontext * handle, CUdevice device), retain(handle, device))
SIM_CUDA(cuDevicePrimaryCtxRelease, (CUdevice device), release_primary(device))
SIM_CUDA(cuDevicePrimaryCtxRelease_v2, (CUdevice device), release_primary(device))
SIM_CUDA(cuDevicePrimaryCtxReset, (CUdevice device), reset_primary(device))
SIM_CUDA(cuDevicePrimaryCtxReset_v2, (CUdevice device), reset_primary(device))
SIM_CUDA(cuDevicePrimaryCtxSetFlags, (CUdevice device, unsigned flags), primary_of(device).flags = flags)
SIM_CUDA(cuDevicePrimaryCtxSetFlags_v2, (CUdevice device, unsigned flags), primary_of(device).flags = flags)

SIM_CUDA(cuCtxGetCurrent, (CUcontext * handle), out(handle) = current_handle())
SIM_CUDA(cuCtxSetCurrent, (CUcontext handle), set_current_context(handle))
SIM_CUDA(cuCtxPushCurrent, (CUcontext handle), push_context(handle))
SIM_CUDA(cuCtxPushCurrent_v2, (CUcontext handle), push_context(handle))
SIM_CUDA(cuCtxPopCurrent, (CUcontext * handle), set_if_wanted(handle, pop_context()))
SIM_CUDA(cuCtxPopCurrent_v2, (CUcontext * handle), set_if_wanted(handle, pop_context()))

SIM_CUDA(cuCtxGetDevice, (CUdevice * device), out(device) = device_of(current_context().gpu))
SIM_CUDA(cuCtxGetFlags, (unsigned* flags), out(flags) = current_context().flags)
SIM_CUDA(cuCtxGetId, (CUcontext handle, unsigned long long* id), out(id) = context_or_current(handle).id)
SIM_CUDA(cuCtxSynchronize, (), synchronize(current_context()))
SIM_CUDA(cuCtxSetLimit, (CUlimit limit, size_t value), set_limit(current_context().root(), limit, value))
SIM_CUDA(cuCtxGetLimit, (size_t * value, CUlimit limit),
         out(value) = limit_of(current_context().root(), limit))

#if CUDA_VERSION >= 13000
SIM_CUDA(cuCtxGetDevice_v2, (CUdevice * device, CUcontext handle),
         out(device) = device_of(context_or_current(handle).gpu))
SIM_CUDA(cuCtxSynchronize_v2, (CUcontext handle), synchronize(context_or_current(handle)))
#endif

extern "C" {

CUresult cuCtxCreate_v3(CUcontext* handle, CUexecAffinityParam* affinity, int count, unsigned flags,
                        CUdevice device) {
  return call(__func__, [&] {
    require(affinity == nullptr || count == 0, CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
    create(handle, flags, device);
  });
}

CUresult cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams* params, unsigned flags, CUdevice device) {
  return call(__func__, [&] {
    require(params == nullptr || params->numExecAffinityParams == 0, CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
    create(handle, flags, device);
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return call(__func__, [&] {
    out(flags) = primary_of(device).flags;
    out(active) = primary_of(device).is_active() ? 1 : 0;
  });
}

CUresult cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  return call(__func__, [&] {
    context_or_current(handle);
    out(version) = 3020;
  });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&] {
    current_context();
    set_if_wanted(least, 0);
    set_if_wanted(greatest, kGreatestPriority);
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0);
    require(context_at(peer).gpu != current_context().gpu, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require(current_context().peers.insert(context_at(peer).id).second,
            CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return call(__func__, [&] {
    require(current_context().peers.erase(context_at(peer).id) > 0, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  });
}

}  // extern "C"
}  // namespace sim::cuda
