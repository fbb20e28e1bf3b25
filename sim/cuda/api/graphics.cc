// Stands for the APIs that reach the GPU without CUDA, such as Vulkan.
#include "cuda/core/client.h"
#include "cuda/core/driver.h"

namespace sim::cuda {

// The GPU is one of the machine's, whichever CUDA sees.
extern "C" CUresult simulatorTakeGraphicsMemory(int gpu, size_t size) {
  return result_of([&] {
    require(gpu >= 0 && gpu < kGpus);
    initialize();
    const std::scoped_lock lock(the<std::mutex>());
    require(take_graphics_memory(gpu, size), CUDA_ERROR_OUT_OF_MEMORY);
  });
}

}  // namespace sim::cuda
