// Conversions between the versions of a kernel node's parameters, whose fields have the same names.
#pragma once

#include "cuda/core/node.h"

namespace sim::cuda {

template <class To, class From>
To convert_kernel_params(const From& from) {
  To to{};
  to.func = from.func;
  to.gridDimX = from.gridDimX;
  to.gridDimY = from.gridDimY;
  to.gridDimZ = from.gridDimZ;
  to.blockDimX = from.blockDimX;
  to.blockDimY = from.blockDimY;
  to.blockDimZ = from.blockDimZ;
  to.sharedMemBytes = from.sharedMemBytes;
  to.kernelParams = from.kernelParams;
  to.extra = from.extra;
  if constexpr (requires { to.kern = from.kern; }) {
    to.kern = from.kern;
    to.ctx = from.ctx;
  }
  return to;
}

template <class Params>
Node kernel_node_from(const Params* params) {
  return kernel_node(convert_kernel_params<CUDA_KERNEL_NODE_PARAMS>(in(params)), nullptr);
}

}  // namespace sim::cuda
