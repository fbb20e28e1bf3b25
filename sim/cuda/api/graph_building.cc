// Making graphs and changing their nodes.
#include "cuda/api/kernel_params.h"
#include "cuda/core/graph_memory.h"

namespace sim::cuda {
namespace {

void create(CUgraph* handle, const Graph& original) {
  require(handle != nullptr);
  *handle = the<Graphs>().add(std::make_shared<Graph>(original));
}

Node node_from(CUgraph graph, CUgraphNodeParams& params) {
  switch (params.type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return {};
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return kernel_node_from(&params.kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return copy_node(params.memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET: {
      const auto& p = params.memset;
      return memset_node({p.dst, p.pitch, p.value, p.elementSize, p.width, p.height});
    }
    case CU_GRAPH_NODE_TYPE_HOST:
      return host_node({params.host.fn, params.host.userData});
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return child_node(*the<Graphs>().at(params.graph.graph));
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return event_node(params.type, params.eventRecord.event);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return event_node(params.type, params.eventWait.event);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC: {
      auto& p = params.alloc;
      CUDA_MEM_ALLOC_NODE_PARAMS allocation{p.poolProps, p.accessDescs, p.accessDescCount, p.bytesize, 0};
      Node node = allocation_node(*the<Graphs>().at(graph), allocation);
      p.dptr = allocation.dptr;
      return node;
    }
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return free_node(params.free.dptr);
    default:
      throw CUDA_ERROR_NOT_SUPPORTED;
  }
}

void replace(CUgraphNode handle, Node replacement) {
  Node& node = *the<Nodes>().at(handle);
  require(node.type == replacement.type);
  replacement.dependencies = node.dependencies;
  node = std::move(replacement);
}

void connect(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, size_t count) {
  the<Graphs>().at(graph);
  require(count == 0 || (from != nullptr && to != nullptr));
  for (size_t i = 0; i < count; ++i)
    the<Nodes>().at(to[i])->dependencies.push_back(the<Nodes>().at(from[i]).get());
}

}  // namespace

#define SIM_UNPACK(...) __VA_ARGS__
#define SIM_CUDA_ADD_NODE(name, parameters, made)                                                         \
  SIM_CUDA(                                                                                               \
      name,                                                                                               \
      (CUgraphNode * node, CUgraph graph, const CUgraphNode* after, size_t count, SIM_UNPACK parameters), \
      out(node) = add_node(graph, after, count, made))

SIM_CUDA(cuGraphCreate, (CUgraph * graph, unsigned), create(graph, {}))
SIM_CUDA(cuGraphClone, (CUgraph * graph, CUgraph original), create(graph, *the<Graphs>().at(original)))
SIM_CUDA(cuGraphDestroy, (CUgraph graph), the<Graphs>().remove(graph))

SIM_CUDA_ADD_NODE(cuGraphAddKernelNode, (const CUDA_KERNEL_NODE_PARAMS_v1* params), kernel_node_from(params))
SIM_CUDA_ADD_NODE(cuGraphAddKernelNode_v2, (const CUDA_KERNEL_NODE_PARAMS* params), kernel_node_from(params))
SIM_CUDA_ADD_NODE(cuGraphAddMemcpyNode, (const CUDA_MEMCPY3D* params, CUcontext), copy_node(in(params)))
SIM_CUDA_ADD_NODE(cuGraphAddMemsetNode, (const CUDA_MEMSET_NODE_PARAMS* params, CUcontext),
                  memset_node(in(params)))
SIM_CUDA_ADD_NODE(cuGraphAddHostNode, (const CUDA_HOST_NODE_PARAMS* params), host_node(in(params)))
SIM_CUDA_ADD_NODE(cuGraphAddChildGraphNode, (CUgraph child), child_node(*the<Graphs>().at(child)))
SIM_CUDA_ADD_NODE(cuGraphAddEventRecordNode, (CUevent event),
                  event_node(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event))
SIM_CUDA_ADD_NODE(cuGraphAddEventWaitNode, (CUevent event), event_node(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event))
SIM_CUDA_ADD_NODE(cuGraphAddNode, (CUgraphNodeParams * params), node_from(graph, out(params)))
SIM_CUDA(cuGraphAddNode_v2,
         (CUgraphNode * node, CUgraph graph, const CUgraphNode* after, const CUgraphEdgeData*, size_t count,
          CUgraphNodeParams* params),
         out(node) = add_node(graph, after, count, node_from(graph, out(params))))
SIM_CUDA(cuGraphAddEmptyNode, (CUgraphNode * node, CUgraph graph, const CUgraphNode* after, size_t count),
         out(node) = add_node(graph, after, count, {}))
SIM_CUDA(cuGraphAddDependencies,
         (CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, size_t count),
         connect(graph, from, to, count))
SIM_CUDA(cuGraphAddDependencies_v2,
         (CUgraph graph, const CUgraphNode* from, const CUgraphNode* to, const CUgraphEdgeData*,
          size_t count),
         connect(graph, from, to, count))

SIM_CUDA(cuGraphKernelNodeSetParams, (CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* params),
         replace(node, kernel_node_from(params)))
SIM_CUDA(cuGraphKernelNodeSetParams_v2, (CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* params),
         replace(node, kernel_node_from(params)))
SIM_CUDA(cuGraphExecKernelNodeSetParams,
         (CUgraphExec exec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* params),
         the<GraphExecs>().at(exec)->replace(node, kernel_node_from(params)))
SIM_CUDA(cuGraphExecKernelNodeSetParams_v2,
         (CUgraphExec exec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* params),
         the<GraphExecs>().at(exec)->replace(node, kernel_node_from(params)))
SIM_CUDA(cuGraphExecNodeSetParams, (CUgraphExec exec, CUgraphNode node, CUgraphNodeParams* params),
         the<GraphExecs>().at(exec)->replace(node, node_from(nullptr, out(params))))

}  // namespace sim::cuda
