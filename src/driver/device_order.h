#pragma once

#include <string>
#include <vector>

namespace aliquot::driver {

// The UUIDs of the GPUs that CUDA gives this process, by their ordinals. NVML tells, unless the GPUs are
// unlike and in CUDA's default order. Only then is CUDA started, which is slow and spoils a later fork.
std::vector<std::string> uuids_in_cuda_order();

}  // namespace aliquot::driver
