// Executable graphs.
#include "cuda/core/capture.h"

namespace sim::cuda {
namespace {

void instantiate(CUgraphExec* handle, CUgraph graph, std::uint64_t flags) {
  current_context();
  require(handle != nullptr);
  *handle = the<GraphExecs>().add(std::make_shared<GraphExec>(*the<Graphs>().at(graph), flags));
}

void upload(CUgraphExec exec, CUstream stream) {
  check_not_capturing(*stream_at(stream));
  the<GraphExecs>().at(exec)->upload();
}

void instantiate_with(CUgraphExec* handle, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS& params) {
  params.hErrNode_out = nullptr;
  params.result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  instantiate(handle, graph, params.flags);
  try {
    if ((params.flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0) upload(*handle, params.hUploadStream);
  } catch (CUresult) {
    the<GraphExecs>().remove(*handle);
    throw;
  }
  params.result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void launch_graph(CUgraphExec exec, CUstream handle) {
  const auto stream = stream_at(handle);
  check_not_capturing(*stream);
  the<GraphExecs>().at(exec)->launch(*stream);
}

void update(CUgraphExec exec, CUgraph graph, CUgraphNode* culprit, CUgraphExecUpdateResult* result) {
  const bool updated = the<GraphExecs>().at(exec)->update(*the<Graphs>().at(graph));
  set_if_wanted(culprit, nullptr);
  set_if_wanted(result, updated ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
  require(updated, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
}

}  // namespace

SIM_CUDA(cuGraphInstantiate, (CUgraphExec * exec, CUgraph graph, CUgraphNode*, char*, size_t),
         instantiate(exec, graph, 0))
SIM_CUDA(cuGraphInstantiate_v2, (CUgraphExec * exec, CUgraph graph, CUgraphNode*, char*, size_t),
         instantiate(exec, graph, 0))
SIM_CUDA(cuGraphInstantiateWithFlags, (CUgraphExec * exec, CUgraph graph, unsigned long long flags),
         instantiate(exec, graph, flags))
SIM_CUDA_PTSZ(cuGraphInstantiateWithParams,
              (CUgraphExec * exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS* params),
              instantiate_with(exec, graph, out(params)))
SIM_CUDA(cuGraphExecDestroy, (CUgraphExec exec), the<GraphExecs>().remove(exec))
SIM_CUDA(cuGraphExecGetFlags, (CUgraphExec exec, cuuint64_t* flags),
         out(flags) = the<GraphExecs>().at(exec)->flags())
SIM_CUDA_PTSZ(cuGraphUpload, (CUgraphExec exec, CUstream stream), upload(exec, stream))
SIM_CUDA_PTSZ(cuGraphLaunch, (CUgraphExec exec, CUstream stream), launch_graph(exec, stream))
SIM_CUDA(cuGraphExecUpdate,
         (CUgraphExec exec, CUgraph graph, CUgraphNode* culprit, CUgraphExecUpdateResult* result),
         update(exec, graph, culprit, result))

extern "C" CUresult cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  return call(__func__, [&] {
    out(info) = {};
    update(exec, graph, &info->errorNode, &info->result);
  });
}

}  // namespace sim::cuda
