// One operation as a program describes it, whether it goes to a stream or into a graph.
#pragma once

#include <variant>

#include "cuda/core/module.h"
#include "cuda/core/stream.h"

namespace sim::cuda {

class Graph;
class GraphBlock;

struct KernelCall {
  std::shared_ptr<Function> function;
  CUDA_KERNEL_NODE_PARAMS params{};
  std::array<std::uint32_t, 3> arguments{};
  std::array<void*, 3> argument_pointers{};  // For cuGraphKernelNodeGetParams to point at.
};

struct Node {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  Work work = {};
  std::variant<std::monostate, KernelCall, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUDA_HOST_NODE_PARAMS,
               CUDA_MEM_ALLOC_NODE_PARAMS, std::shared_ptr<Graph>, std::shared_ptr<Event>>
      detail = {};
  std::shared_ptr<GraphBlock> block = {};  // What it allocates or frees.
  std::vector<Node*> dependencies = {};

  template <class T>
  T& as() {
    return out(std::get_if<T>(&detail));
  }
};

// `context` serves unless the parameters name one.
Node kernel_node(const CUDA_KERNEL_NODE_PARAMS& params, Context* context);
Node copy_node(const CUDA_MEMCPY3D& params);
Node memset_node(const CUDA_MEMSET_NODE_PARAMS& params);
Node host_node(const CUDA_HOST_NODE_PARAMS& params);

// Takes the stack and heap that the kernel needs.
void provide_for(const Function& function);
void launch(CUstream handle, const CUDA_KERNEL_NODE_PARAMS& params);

// A call of the synchronous API copies on the null stream.
enum class Copying { kSynchronous, kAsynchronous };
void copy(const CUDA_MEMCPY3D& params, CUstream handle, Copying copying);

}  // namespace sim::cuda
