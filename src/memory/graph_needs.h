#pragma once

#include <map>
#include <vector>

#include "memory/contexts.h"

namespace aliquot::memory {

// What a graph's nodes will ask of the GPU's memory, child graphs included.
struct GraphNeeds {
  struct Block {
    Gpu* gpu;
    Bytes size;
  };

  std::map<Context*, Bytes> largest_frame;
  std::map<Gpu*, Bytes> footprint;
  std::map<CUdeviceptr, Block> kept;  // allocated and not freed
  std::vector<CUdeviceptr> freed;     // allocated by another graph

  bool uses_graph_memory() const { return !footprint.empty() || !freed.empty(); }
};

GraphNeeds needs_of(CUgraph graph, Gpus& gpus, Contexts& contexts);

}  // namespace aliquot::memory
