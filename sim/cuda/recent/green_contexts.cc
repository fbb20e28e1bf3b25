// Green contexts. Their SM counts are checked and reported, but do not change a kernel's time.
#include "base/knobs.h"
#include "cuda/core/stream.h"

namespace sim::cuda {
namespace {

constexpr unsigned kSmStep = 8;

using Descriptions = Registry<unsigned, CUdevResourceDesc, CUDA_ERROR_INVALID_VALUE>;
using GreenSms = std::map<CUgreenCtx, unsigned>;

CUdevResource sm_resource(unsigned count, CUdevResourceType type = CU_DEV_RESOURCE_TYPE_SM) {
  require(type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
  CUdevResource resource{};
  resource.type = type;
  resource.sm.smCount = count;
  return resource;
}

// A green context's two handles have the same value.
Context& green_at(CUgreenCtx handle) {
  Context& context = context_at(reinterpret_cast<CUcontext>(handle));
  require(context.primary != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  return context;
}

CUgreenCtx green_handle_of(const Context& context) {
  return context.primary ? reinterpret_cast<CUgreenCtx>(context.handle) : nullptr;
}

unsigned sms_of(const Context& context) {
  return context.primary ? the<GreenSms>()[green_handle_of(context)] : knobs().sms;
}

}  // namespace

SIM_CUDA(cuGreenCtxDestroy, (CUgreenCtx green), destroy_context(green_at(green).handle))
SIM_CUDA(cuCtxFromGreenCtx, (CUcontext * context, CUgreenCtx green), out(context) = green_at(green).handle)
SIM_CUDA(cuStreamGetGreenCtx, (CUstream stream, CUgreenCtx* green),
         out(green) = green_handle_of(stream_at(stream)->context))
SIM_CUDA(cuCtxGetDevResource, (CUcontext context, CUdevResource* resource, CUdevResourceType type),
         out(resource) = sm_resource(sms_of(context_at(context)), type))
SIM_CUDA(cuGreenCtxGetDevResource, (CUgreenCtx green, CUdevResource* resource, CUdevResourceType type),
         out(resource) = sm_resource(sms_of(green_at(green)), type))

extern "C" {

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType type) {
  return call(__func__, [&] {
    gpu_of(device);
    out(resource) = sm_resource(knobs().sms, type);
  });
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* parts, unsigned* count, const CUdevResource* whole,
                                     CUdevResource* remainder, unsigned /*flags*/, unsigned least) {
  return call(__func__, [&] {
    const unsigned total = in(whole).sm.smCount;
    require(least <= total && count != nullptr);
    const auto each = static_cast<unsigned>(round_up(std::max(least, 1U), kSmStep));
    *count = parts != nullptr ? std::min(*count, total / each) : total / each;
    for (unsigned i = 0; parts != nullptr && i < *count; ++i) parts[i] = sm_resource(each);
    set_if_wanted(remainder, sm_resource(total - *count * each));
  });
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* resources, unsigned count) {
  return call(__func__, [&] {
    require(description != nullptr && resources != nullptr && count > 0);
    const auto sms = std::make_shared<unsigned>();
    for (unsigned i = 0; i < count; ++i) *sms += resources[i].sm.smCount;
    *description = the<Descriptions>().add(sms);
  });
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc description, CUdevice device, unsigned flags) {
  return call(__func__, [&] {
    const unsigned sms = *the<Descriptions>().at(description);
    require(green != nullptr && flags == CU_GREEN_CTX_DEFAULT_STREAM);
    *green = green_handle_of(context_at(create_green_context(device)));
    the<GreenSms>()[*green] = sms;
  });
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned flags, int priority) {
  return call(__func__, [&] {
    require(stream != nullptr && flags == CU_STREAM_NON_BLOCKING);
    *stream = create_stream(green_at(green), flags, priority);
  });
}

}  // extern "C"
}  // namespace sim::cuda
