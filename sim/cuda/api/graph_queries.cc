// Looking into graphs.
#include <algorithm>

#include "cuda/api/kernel_params.h"
#include "cuda/core/graph.h"

namespace sim::cuda {
namespace {

// With a null array, gives the count. Otherwise fills the array, padding it with nulls.
void list(const std::vector<Node*>& nodes, CUgraphNode* handles, size_t& count) {
  for (size_t i = 0; handles != nullptr && i < count; ++i) {
    handles[i] = i < nodes.size() ? Nodes::handle_of(*nodes[i]) : nullptr;
  }
  if (handles == nullptr || nodes.size() < count) count = nodes.size();
}

std::vector<Node*> nodes_of(CUgraph graph, bool roots_only) {
  std::vector<Node*> nodes;
  for (Node& node : the<Graphs>().at(graph)->nodes()) {
    if (!roots_only || node.dependencies.empty()) nodes.push_back(&node);
  }
  return nodes;
}

void list_edges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data, size_t& count) {
  std::vector<Node*> sources;
  std::vector<Node*> targets;
  for (Node* node : nodes_of(graph, false)) {
    sources.insert(sources.end(), node->dependencies.begin(), node->dependencies.end());
    targets.resize(sources.size(), node);
  }
  require((from == nullptr) == (to == nullptr));
  list(sources, from, count);
  list(targets, to, count);
  if (data != nullptr) std::fill_n(data, count, CUgraphEdgeData{});
}

void list_dependencies(CUgraphNode node, CUgraphNode* handles, CUgraphEdgeData* data, size_t& count) {
  list(the<Nodes>().at(node)->dependencies, handles, count);
  if (data != nullptr) std::fill_n(data, count, CUgraphEdgeData{});
}

template <class T>
T& detail_of(CUgraphNode node) {
  return the<Nodes>().at(node)->as<T>();
}

template <class Params>
void get_kernel_params(CUgraphNode node, Params& params) {
  auto& call = detail_of<KernelCall>(node);
  for (size_t i = 0; i < call.arguments.size(); ++i) call.argument_pointers[i] = &call.arguments[i];
  params = convert_kernel_params<Params>(call.params);
  params.func = Functions::handle_of(*call.function);
  params.kernelParams = call.argument_pointers.data();
  params.extra = nullptr;
}

// The node owns the graph, so the registry gets a pointer that does not.
CUgraph child_of(CUgraphNode node) {
  return the<Graphs>().add({detail_of<std::shared_ptr<Graph>>(node).get(), [](Graph*) {}});
}

}  // namespace

SIM_CUDA(cuGraphGetNodes, (CUgraph graph, CUgraphNode* nodes, size_t* count),
         list(nodes_of(graph, false), nodes, out(count)))
SIM_CUDA(cuGraphGetRootNodes, (CUgraph graph, CUgraphNode* nodes, size_t* count),
         list(nodes_of(graph, true), nodes, out(count)))
SIM_CUDA(cuGraphGetEdges, (CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count),
         list_edges(graph, from, to, nullptr, out(count)))
SIM_CUDA(cuGraphGetEdges_v2,
         (CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data, size_t* count),
         list_edges(graph, from, to, data, out(count)))
SIM_CUDA(cuGraphNodeGetDependencies, (CUgraphNode node, CUgraphNode* nodes, size_t* count),
         list_dependencies(node, nodes, nullptr, out(count)))
SIM_CUDA(cuGraphNodeGetDependencies_v2,
         (CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* data, size_t* count),
         list_dependencies(node, nodes, data, out(count)))

SIM_CUDA(cuGraphNodeGetType, (CUgraphNode node, CUgraphNodeType* type),
         out(type) = the<Nodes>().at(node)->type)
SIM_CUDA(cuGraphKernelNodeGetParams, (CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1* params),
         get_kernel_params(node, out(params)))
SIM_CUDA(cuGraphKernelNodeGetParams_v2, (CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* params),
         get_kernel_params(node, out(params)))
SIM_CUDA(cuGraphMemcpyNodeGetParams, (CUgraphNode node, CUDA_MEMCPY3D* params),
         out(params) = detail_of<CUDA_MEMCPY3D>(node))
SIM_CUDA(cuGraphMemsetNodeGetParams, (CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* params),
         out(params) = detail_of<CUDA_MEMSET_NODE_PARAMS>(node))
SIM_CUDA(cuGraphHostNodeGetParams, (CUgraphNode node, CUDA_HOST_NODE_PARAMS* params),
         out(params) = detail_of<CUDA_HOST_NODE_PARAMS>(node))
SIM_CUDA(cuGraphChildGraphNodeGetGraph, (CUgraphNode node, CUgraph* graph), out(graph) = child_of(node))

}  // namespace sim::cuda
