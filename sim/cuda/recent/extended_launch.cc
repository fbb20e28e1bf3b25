// cuLaunchKernelEx. Launch attributes change nothing here.
#include "cuda/core/node.h"

namespace sim::cuda {
namespace {

void launch_with(const CUlaunchConfig& c, CUfunction function, void** arguments, void** extra) {
  launch(c.hStream, {function, c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ,
                     c.sharedMemBytes, arguments, extra, nullptr, nullptr});
}

}  // namespace

SIM_CUDA_PTSZ(cuLaunchKernelEx,
              (const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra),
              launch_with(in(config), function, arguments, extra))

}  // namespace sim::cuda
