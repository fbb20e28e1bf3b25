#include "memory/graph_needs.h"

#include <set>

#include "memory/kernels.h"

namespace aliquot::memory {
namespace {

class Survey {
 public:
  Survey(Gpus& gpus, Contexts& contexts) : gpus_(gpus), contexts_(contexts) {}

  void visit(CUgraph graph) {
    size_t count = 0;
    if (graph == nullptr || real::cuGraphGetNodes(graph, nullptr, &count) != CUDA_SUCCESS || count == 0)
      return;
    std::vector<CUgraphNode> nodes(count);
    if (real::cuGraphGetNodes(graph, nodes.data(), &count) != CUDA_SUCCESS) return;
    for (CUgraphNode node : nodes) visit(node);
  }

  GraphNeeds finish() {
    // Allocations whose lives do not overlap are given the same addresses, and so the same memory.
    CUdeviceptr covered_to = 0;
    for (const auto& [start, block] : allocated_) {
      const CUdeviceptr end = start + block.size;
      if (end > covered_to)
        needs_.footprint[block.gpu] += static_cast<Bytes>(end - std::max(start, covered_to));
      covered_to = std::max(covered_to, end);
    }
    for (const CUdeviceptr pointer : freed_) {
      if (!allocated_.extract(pointer)) needs_.freed.push_back(pointer);
    }
    needs_.kept.insert(allocated_.begin(), allocated_.end());
    return std::move(needs_);
  }

 private:
  void visit(CUgraphNode node) {
    CUgraphNodeType type{};
    if (real::cuGraphNodeGetType(node, &type) != CUDA_SUCCESS) return;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
      visit_kernel(node);
    } else if (CUgraph child{}; type == CU_GRAPH_NODE_TYPE_GRAPH) {
      if (real::cuGraphChildGraphNodeGetGraph(node, &child) == CUDA_SUCCESS) visit(child);
    } else if (CUDA_MEM_ALLOC_NODE_PARAMS allocation{}; type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
      if (real::cuGraphMemAllocNodeGetParams(node, &allocation) != CUDA_SUCCESS) return;
      if (Gpu* gpu = gpus_.find(allocation.poolProps.location)) {
        allocated_.emplace(allocation.dptr, GraphNeeds::Block{gpu, to_bytes(allocation.bytesize)});
      }
    } else if (CUdeviceptr pointer = 0; type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
      if (real::cuGraphMemFreeNodeGetParams(node, &pointer) == CUDA_SUCCESS) freed_.push_back(pointer);
    }
  }

  void visit_kernel(CUgraphNode node) {
    CUDA_KERNEL_NODE_PARAMS kernel{};
    if (real::cuGraphKernelNodeGetParams_v2(node, &kernel) != CUDA_SUCCESS) {
      CUDA_KERNEL_NODE_PARAMS_v1 older{};
      if (real::cuGraphKernelNodeGetParams(node, &older) != CUDA_SUCCESS) return;
      kernel.func = older.func;
    }
    CUfunction function = kernel.func != nullptr ? kernel.func : reinterpret_cast<CUfunction>(kernel.kern);
    Context* context = kernel.ctx != nullptr ? contexts_.find(kernel.ctx) : contexts_.current();
    if (context == nullptr || function == nullptr || !seen_.emplace(context, function).second) return;
    Bytes& largest = needs_.largest_frame[context];
    largest = std::max(largest, Kernels::frame_of(function, *context));
  }

  Gpus& gpus_;
  Contexts& contexts_;
  GraphNeeds needs_;
  std::set<std::pair<Context*, CUfunction>> seen_;
  std::multimap<CUdeviceptr, GraphNeeds::Block> allocated_;
  std::vector<CUdeviceptr> freed_;
};

}  // namespace

GraphNeeds needs_of(CUgraph graph, Gpus& gpus, Contexts& contexts) {
  Survey survey(gpus, contexts);
  survey.visit(graph);
  return survey.finish();
}

}  // namespace aliquot::memory
