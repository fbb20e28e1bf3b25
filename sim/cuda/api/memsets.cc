// Memsets. Even the synchronous ones return before the GPU has done them.
#include "cuda/core/capture.h"

namespace sim::cuda {
namespace {

template <class Element>
void fill(CUstream handle, CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height) {
  const auto stream = stream_at(handle);
  submit(*stream, memset_node({to, pitch, value, sizeof value, width, height}));
}

}  // namespace

#define SIM_CUDA_MEMSETS(bits, Element)                                                                      \
  SIM_CUDA_PTDS(cuMemsetD##bits##_v2, (CUdeviceptr to, Element value, size_t count),                         \
                fill(nullptr, to, 0, value, count, 1))                                                       \
  SIM_CUDA_PTSZ(cuMemsetD##bits##Async, (CUdeviceptr to, Element value, size_t count, CUstream stream),      \
                fill(stream, to, 0, value, count, 1))                                                        \
  SIM_CUDA_PTDS(cuMemsetD2D##bits##_v2,                                                                      \
                (CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height),                  \
                fill(nullptr, to, pitch, value, width, height))                                              \
  SIM_CUDA_PTSZ(cuMemsetD2D##bits##Async,                                                                    \
                (CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height, CUstream stream), \
                fill(stream, to, pitch, value, width, height))

SIM_CUDA_MEMSETS(8, unsigned char)
SIM_CUDA_MEMSETS(16, unsigned short)
SIM_CUDA_MEMSETS(32, unsigned)

}  // namespace sim::cuda
