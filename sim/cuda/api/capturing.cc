// Stream capture.
#include <utility>

#include "cuda/core/capture.h"

namespace sim::cuda {
namespace {

void begin(CUstream stream, CUstreamCaptureMode mode) {
  begin_capture(*stream_at(stream), mode, std::make_shared<Graph>());
}

void begin_into(CUstream handle, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                CUstreamCaptureMode mode) {
  const auto stream = stream_at(handle);
  std::vector<Node*> frontier(count);
  for (size_t i = 0; i < count; ++i) frontier[i] = the<Nodes>().at((&in(dependencies))[i]).get();
  begin_capture(*stream, mode, the<Graphs>().at(graph));
  stream->frontier = frontier;
}

void end(CUstream stream, CUgraph* graph) {
  set_if_wanted(graph, nullptr);
  set_if_wanted(graph, the<Graphs>().add(end_capture(*stream_at(stream))));
}

void describe(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id = nullptr,
              CUgraph* graph = nullptr, const CUgraphNode** frontier = nullptr, size_t* count = nullptr,
              const CUgraphEdgeData** edges = nullptr) {
  const auto stream = stream_at(handle);
  out(status) = capture_status(*stream);
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  set_if_wanted(id, stream->capture->id);
  if (graph != nullptr) *graph = the<Graphs>().add(stream->capture->graph);
  set_if_wanted(frontier, reinterpret_cast<const CUgraphNode*>(stream->frontier.data()));
  set_if_wanted(count, stream->frontier.size());
  set_if_wanted(edges, nullptr);
}

void exchange_mode(CUstreamCaptureMode& mode) {
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  std::swap(mode, this_thread().capture_mode);
}

}  // namespace

SIM_CUDA(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode), exchange_mode(out(mode)))
SIM_CUDA_PTSZ(cuStreamBeginCapture, (CUstream stream), begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL))
SIM_CUDA_PTSZ(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), begin(stream, mode))
SIM_CUDA_PTSZ(cuStreamBeginCaptureToGraph,
              (CUstream stream, CUgraph graph, const CUgraphNode* dependencies, const CUgraphEdgeData*,
               size_t count, CUstreamCaptureMode mode),
              begin_into(stream, graph, dependencies, count, mode))
SIM_CUDA_PTSZ(cuStreamEndCapture, (CUstream stream, CUgraph* graph), end(stream, graph))
SIM_CUDA_PTSZ(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* status), describe(stream, status))
SIM_CUDA_PTSZ(cuStreamGetCaptureInfo, (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id),
              describe(stream, status, id))
SIM_CUDA_PTSZ(cuStreamGetCaptureInfo_v2,
              (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
               const CUgraphNode** frontier, size_t* count),
              describe(stream, status, id, graph, frontier, count))
SIM_CUDA_PTSZ(cuStreamGetCaptureInfo_v3,
              (CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
               const CUgraphNode** frontier, const CUgraphEdgeData** edges, size_t* count),
              describe(stream, status, id, graph, frontier, count, edges))

}  // namespace sim::cuda
