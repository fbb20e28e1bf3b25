// Stream capture, and the calls that ruin it.
#pragma once

#include "cuda/core/graph.h"

namespace sim::cuda {

struct Capture {
  std::shared_ptr<Graph> graph;
  CUstreamCaptureMode mode;
  std::vector<Stream*> streams;  // The first began it. Empty once it has ended.
  std::uint64_t id = next_id();
  std::uint64_t thread = this_thread().id;
  bool invalidated = false;
};

void begin_capture(Stream& stream, CUstreamCaptureMode mode, const std::shared_ptr<Graph>& graph);
std::shared_ptr<Graph> end_capture(Stream& stream);
void abandon_capture(Stream& stream);
CUstreamCaptureStatus capture_status(const Stream& stream);

// Whether work for the stream goes into a graph. Throws if it can go nowhere.
bool is_captured(const Stream& stream);
// Runs the node's work on the stream, or captures it.
void submit(Stream& stream, Node node);
void record_or_capture(Event& event, Stream& stream);
void wait_or_capture(Stream& stream, const Event& event);

// Each throws if the call is not allowed, having invalidated the captures that forbid it.
void check_unsafe_call();
void check_not_capturing(const Stream& stream);
void check_not_capturing(const Context& context);
void check_not_captured(const Event& event);

}  // namespace sim::cuda
