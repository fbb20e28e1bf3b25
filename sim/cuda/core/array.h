// CUDA arrays and mipmaps. Their memory is a region that no pointer of the program's leads to.
#pragma once

#include "cuda/core/memory.h"

namespace sim::cuda {

struct Array {
  Context& context;
  CUDA_ARRAY3D_DESCRIPTOR shape;
  Bytes pitch;
  Bytes size;
  CUdeviceptr address = 0;  // Zero if its mapping is deferred.
};

struct Mipmap {
  Array whole;
  std::vector<CUarray> levels = {};
};

using Arrays = Registry<Array, CUarray>;
using Mipmaps = Registry<Mipmap, CUmipmappedArray>;

}  // namespace sim::cuda
