// Kernels and host functions as nodes.
#include <cstring>

#include "cuda/core/capture.h"

namespace sim::cuda {
namespace {

constexpr std::uint64_t kMostThreadsPerBlock = 1024;

void read_arguments(KernelCall& call, std::size_t count) {
  const auto& params = call.params;
  if (params.kernelParams != nullptr) {
    for (std::size_t i = 0; i < count; ++i) {
      require(params.kernelParams[i] != nullptr);
      std::memcpy(&call.arguments[i], params.kernelParams[i], sizeof call.arguments[i]);
    }
    return;
  }
  for (void** item = params.extra; item != nullptr && *item != CU_LAUNCH_PARAM_END; item += 2) {
    if (*item != CU_LAUNCH_PARAM_BUFFER_POINTER) continue;
    std::memcpy(call.arguments.data(), item[1], count * sizeof call.arguments[0]);
    return;
  }
  throw CUDA_ERROR_INVALID_VALUE;
}

Step step_of(KernelCall& call) {
  const auto& [duration, group, ranks] = call.arguments;
  if (call.function->name == "busy") {
    read_arguments(call, 1);
    return {OpKind::kKernel, std::chrono::microseconds(duration)};
  }
  if (call.function->name == "meet") {
    read_arguments(call, 3);
    return {OpKind::kMeet, std::chrono::microseconds(duration), group, ranks};
  }
  return {OpKind::kKernel, kShortestKernel};
}

}  // namespace

Node kernel_node(const CUDA_KERNEL_NODE_PARAMS& params, Context* context) {
  const auto handle = params.func != nullptr ? params.func : reinterpret_cast<CUfunction>(params.kern);
  if (context == nullptr) {
    const auto function = the<Functions>().find(handle);
    context = function ? &function->context : &context_or_current(params.ctx);
  }
  KernelCall call{launchable(handle, *context), params};
  call.params.ctx = context->handle;
  const std::uint64_t threads = std::uint64_t{params.blockDimX} * params.blockDimY * params.blockDimZ;
  require(params.gridDimX > 0 && params.gridDimY > 0 && params.gridDimZ > 0);
  require(threads > 0 && threads <= kMostThreadsPerBlock);
  const Work work{.step = step_of(call),
                  .activity = {.kind = Activity::Kind::kKernel,
                               .name = call.function->name.c_str(),
                               .grid = {params.gridDimX, params.gridDimY, params.gridDimZ},
                               .block = {params.blockDimX, params.blockDimY, params.blockDimZ},
                               .bytes = params.sharedMemBytes}};
  return {CU_GRAPH_NODE_TYPE_KERNEL, work, std::move(call)};
}

Node host_node(const CUDA_HOST_NODE_PARAMS& params) {
  require(params.fn != nullptr);
  const auto function = [params] { params.fn(params.userData); };
  return {
      CU_GRAPH_NODE_TYPE_HOST, {.step = {OpKind::kGate}, .host_function = function, .watched = true}, params};
}

void provide_for(const Function& function) {
  Context& context = function.context;
  const Entry& entry = function.entry;
  if (entry.frame > context.limits[CU_LIMIT_STACK_SIZE]) context.resize_stack(entry.frame);
  if (entry.calls_malloc) context.reserve_heap();
}

void launch(CUstream handle, const CUDA_KERNEL_NODE_PARAMS& params) {
  const auto stream = stream_at(handle);
  Node node = kernel_node(params, &stream->context);
  if (!is_captured(*stream)) provide_for(*node.as<KernelCall>().function);
  submit(*stream, std::move(node));
}

}  // namespace sim::cuda
