#pragma once

#include "memory/graph_needs.h"

namespace aliquot::memory {

// Charges graphs. Instantiating one grows the stacks. Uploading or launching it maps its allocations,
// from memory that the driver keeps for all graphs of a GPU until it is trimmed.
class Graphs {
 public:
  Graphs(Gpus& gpus, Contexts& contexts) : gpus_(gpus), contexts_(contexts) {}

  CUresult instantiate(CUgraphExec* executable, CUgraph graph, Call call);
  // This one can upload as well.
  CUresult instantiate(CUgraphExec* executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS* parameters,
                       Call call);
  CUresult update(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResult* outcome, Call call);
  CUresult update(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* info, Call call) {
    return update(executable, graph, info != nullptr ? &info->result : nullptr, call);
  }
  CUresult update_child(CUgraph child, Call call);
  // From their second version, parameters without a function name a library's kernel and its context.
  template <class Parameters>
  CUresult update_kernel(const Parameters* kernel, Call call) {
    if (kernel == nullptr) return call();
    if constexpr (requires { kernel->kern; }) {
      if (kernel->func == nullptr)
        return update_function(reinterpret_cast<CUfunction>(kernel->kern), kernel->ctx, call);
    }
    return update_function(kernel->func, nullptr, call);
  }
  CUresult update_node(const CUgraphNodeParams* parameters, Call call);
  CUresult destroy(CUgraphExec executable, Call call);

  CUresult upload(CUgraphExec executable, Call call);
  CUresult launch(CUgraphExec executable, CUstream stream, Call call);

  void note_freed(CUdeviceptr pointer);
  CUresult trim(CUdevice device, Call call);
  void trim_unused(Gpu& gpu);

 private:
  using Needs = std::shared_ptr<const GraphNeeds>;

  Needs find(CUgraphExec executable);
  void remember(CUgraphExec executable, GraphNeeds needs);
  CUresult build(CUgraphExec* executable, const GraphNeeds& needs, Call call);
  CUresult update_function(CUfunction function, CUcontext handle, Call call);
  CUresult map_memory(const GraphNeeds& needs, Call call);
  std::optional<std::vector<Book::Change>> reserve_for_launch(const GraphNeeds& needs, bool is_mapped);
  Bytes least_growth(const GraphNeeds& needs, const Gpu& gpu, Bytes footprint);
  Bytes read_growth(const Gpu& gpu);

  Gpus& gpus_;
  Contexts& contexts_;
  std::mutex mutex_;
  std::unordered_map<CUgraphExec, Needs> using_memory_;
  std::unordered_map<CUgraphExec, CUstream> launched_since_trim_;
  std::unordered_map<CUdeviceptr, GraphNeeds::Block> living_;
  std::array<Bytes, driver::kMostDevices> reserved_{};
  std::atomic<bool> ever_used_memory_{};
};

}  // namespace aliquot::memory
