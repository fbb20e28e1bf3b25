#include <atomic>

#include "worker.h"

namespace soak {
namespace {

constexpr const char* kPtxHeader = ".version 7.0\n.target sm_70\n.address_size 64\n";
constexpr CUmemAllocationType kPinned = CU_MEM_ALLOCATION_TYPE_PINNED;
constexpr size_t kResidentThreads = size_t{8} * 2048;  // The soak's GPUs have 8 SMs.
constexpr size_t kUsualStack = 1024;

std::atomic<int> surprise;

CUmemLocation location_of(const Gpu& gpu) {
  CUmemLocation location{};
  location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  location.id = gpu.device;
  return location;
}

void free_later(CUdeviceptr pointer, Holdings& holdings) {
  holdings.add([=] { return cuMemFree_v2(pointer); });
}

void take_managed(const Gpu& /*gpu*/, size_t size, Holdings& holdings) {
  CUdeviceptr pointer = 0;
  if (ok(cuMemAllocManaged(&pointer, size, CU_MEM_ATTACH_GLOBAL))) free_later(pointer, holdings);
}

void free_later_in(CUstream stream, CUdeviceptr pointer, Holdings& holdings) {
  holdings.add([=] { return cuStreamSynchronize(stream); });
  holdings.add([=] { return cuMemFreeAsync(pointer, stream); });
}

void take_ordered(const Gpu& gpu, size_t size, Holdings& holdings) {
  CUdeviceptr pointer = 0;
  if (ok(cuMemAllocAsync(&pointer, size, gpu.stream))) free_later_in(gpu.stream, pointer, holdings);
}

void take_pooled(const Gpu& gpu, size_t size, Holdings& holdings) {
  CUmemPoolProps properties{};
  properties.allocType = kPinned;
  properties.location = location_of(gpu);
  CUmemoryPool pool = nullptr;
  if (!ok(cuMemPoolCreate(&pool, &properties))) return;
  holdings.add([=] { return cuMemPoolDestroy(pool); });
  CUdeviceptr pointer = 0;
  if (ok(cuMemAllocFromPoolAsync(&pointer, size, pool, gpu.stream)))
    free_later_in(gpu.stream, pointer, holdings);
}

void take_virtual(const Gpu& gpu, size_t size, Holdings& holdings) {
  CUmemAllocationProp properties{};
  properties.type = kPinned;
  properties.location = location_of(gpu);
  CUmemGenericAllocationHandle handle = 0;
  if (!ok(cuMemCreate(&handle, size, &properties, 0))) return;
  holdings.add([=] { return cuMemRelease(handle); });
  CUdeviceptr address = 0;
  if (!ok(cuMemAddressReserve(&address, size, 0, 0, 0))) return;
  holdings.add([=] { return cuMemAddressFree(address, size); });
  if (ok(cuMemMap(address, size, 0, handle, 0))) holdings.add([=] { return cuMemUnmap(address, size); });
}

void take_array(const Gpu& /*gpu*/, size_t size, Holdings& holdings) {
  constexpr size_t kWidth = 16384;
  const CUDA_ARRAY_DESCRIPTOR shape{kWidth, size / kWidth / sizeof(float), CU_AD_FORMAT_FLOAT, 1};
  CUarray array = nullptr;
  if (ok(cuArrayCreate_v2(&array, &shape))) holdings.add([=] { return cuArrayDestroy(array); });
}

CUgraph create_graph(Holdings& holdings) {
  CUgraph graph = nullptr;
  if (!ok(cuGraphCreate(&graph, 0))) return nullptr;
  holdings.add([=] { return cuGraphDestroy(graph); });
  return graph;
}

bool run_graph(const Gpu& gpu, CUgraph graph, Holdings& holdings) {
  CUgraphExec executable = nullptr;
  if (!ok(cuGraphInstantiateWithFlags(&executable, graph, 0))) return false;
  holdings.add([=] { return cuGraphExecDestroy(executable); });
  return ok(cuGraphLaunch(executable, gpu.stream));
}

void take_in_graph(const Gpu& gpu, size_t size, Holdings& holdings) {
  holdings.add([device = gpu.device] { return cuDeviceGraphMemTrim(device); });
  CUgraph graph = create_graph(holdings);
  if (graph == nullptr) return;
  CUDA_MEM_ALLOC_NODE_PARAMS allocation{};
  allocation.poolProps.allocType = kPinned;
  allocation.poolProps.location = location_of(gpu);
  allocation.bytesize = size;
  CUgraphNode node = nullptr;
  if (ok(cuGraphAddMemAllocNode(&node, graph, nullptr, 0, &allocation)) && run_graph(gpu, graph, holdings))
    free_later_in(gpu.stream, allocation.dptr, holdings);
}

void take_pitched(const Gpu& /*gpu*/, size_t size, Holdings& holdings) {
  CUdeviceptr pointer = 0;
  size_t pitch = 0;
  if (ok(cuMemAllocPitch_v2(&pointer, &pitch, 256, size / 512, 4))) free_later(pointer, holdings);
}

void take_small(const Gpu& gpu, size_t /*size*/, Holdings& holdings) { take_plain(gpu, 4096, holdings); }

CUmodule load_module(const std::string& declarations, Holdings& holdings) {
  CUmodule module = nullptr;
  if (!ok(cuModuleLoadData(&module, (kPtxHeader + declarations).c_str()))) return nullptr;
  holdings.add([=] { return cuModuleUnload(module); });
  return module;
}

void take_global(const Gpu& /*gpu*/, size_t size, Holdings& holdings) {
  load_module(".visible .global .align 4 .b8 big[" + std::to_string(size) + "];\n", holdings);
}

void shrink_stack_later(Holdings& holdings) {
  holdings.add([] { return cuCtxSetLimit(CU_LIMIT_STACK_SIZE, kUsualStack); });
}

void take_stack(const Gpu& /*gpu*/, size_t size, Holdings& holdings) {
  if (ok(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, kUsualStack + size / kResidentThreads)))
    shrink_stack_later(holdings);
}

CUfunction load_deep_kernel(size_t size, Holdings& holdings) {
  const std::string frame = std::to_string(kUsualStack + size / kResidentThreads);
  CUmodule module =
      load_module(".visible .entry deep() {\n.local .align 4 .b8 frame[" + frame + "];\nret;\n}\n", holdings);
  CUfunction deep = nullptr;
  if (module == nullptr || !ok(cuModuleGetFunction(&deep, module, "deep"))) return nullptr;
  shrink_stack_later(holdings);
  return deep;
}

// Each of these two is deeper than the route before it made the stack, so that it grows again.
void take_frame(const Gpu& gpu, size_t size, Holdings& holdings) {
  if (CUfunction deep = load_deep_kernel(size * 5 / 4, holdings)) launch(gpu, deep, 0);
}

void take_frame_in_graph(const Gpu& gpu, size_t size, Holdings& holdings) {
  CUDA_KERNEL_NODE_PARAMS kernel{};
  kernel.func = load_deep_kernel(size * 3 / 2, holdings);
  kernel.gridDimX = kernel.gridDimY = kernel.gridDimZ = kernel.blockDimX = kernel.blockDimY =
      kernel.blockDimZ = 1;
  CUgraph inner = create_graph(holdings), outer = create_graph(holdings);
  CUgraphNode node = nullptr;
  if (kernel.func != nullptr && inner != nullptr && outer != nullptr &&
      ok(cuGraphAddKernelNode_v2(&node, inner, nullptr, 0, &kernel)) &&
      ok(cuGraphAddChildGraphNode(&node, outer, nullptr, 0, inner))) {
    run_graph(gpu, outer, holdings);
  }
}

void take_context(const Gpu& gpu, size_t size, Holdings& holdings) {
  CUcontext context = nullptr;
  if (!ok(cuCtxCreate_v2(&context, 0, gpu.device))) return;
  holdings.add([=] { return cuCtxDestroy_v2(context); });
  CUdeviceptr ends_with_context = 0;
  ok(cuMemAlloc_v2(&ends_with_context, size));
  take_ordered(gpu, size, holdings);  // in a stream of the context that is not current
  if (!ok(cuCtxPopCurrent_v2(&context))) ok(cuCtxSetCurrent(gpu.context));
}

void take_in_capture(const Gpu& gpu, size_t size, Holdings& holdings) {
  if (!ok(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL))) return;
  CUdeviceptr pointer = 0;
  const bool has_node = ok(cuMemAllocAsync(&pointer, size, gpu.stream));
  launch(gpu, gpu.busy, 10);
  CUgraph graph = nullptr;
  if (!ok_in_two_tries([&] { return cuStreamEndCapture(gpu.stream, &graph); })) return;
  holdings.add([device = gpu.device] { return cuDeviceGraphMemTrim(device); });
  holdings.add([=] { return cuGraphDestroy(graph); });
  if (run_graph(gpu, graph, holdings) && has_node) free_later_in(gpu.stream, pointer, holdings);
}

}  // namespace

bool ok(int code) {
  int none = 0;
  if (code != CUDA_ERROR_OUT_OF_MEMORY) surprise.compare_exchange_strong(none, code);
  return code == 0;
}

int take_surprise() { return surprise.exchange(0); }

// A step is tried twice, so that a call that fails once leaves nothing behind.
void Holdings::release() {
  for (; !steps_.empty(); steps_.pop_back()) {
    if (!ok(steps_.back()())) ok(steps_.back()());
  }
}

void take_plain(const Gpu& /*gpu*/, size_t size, Holdings& holdings) {
  CUdeviceptr pointer = 0;
  if (ok(cuMemAlloc_v2(&pointer, size))) free_later(pointer, holdings);
}

const std::vector<Route> foreseen_routes{take_plain,   take_managed, take_ordered, take_pooled,
                                         take_virtual, take_array,   take_in_graph};
const std::vector<Route> measured_routes{take_pitched, take_small,          take_global,  take_stack,
                                         take_frame,   take_frame_in_graph, take_context, take_in_capture};

}  // namespace soak
