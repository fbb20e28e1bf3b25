// The driver's side of profiling.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "cuda/core/timeline.h"

namespace sim::cuda {
namespace {

std::atomic<const Observer*> attached;

void catch_up() {
  if (driver_status() != CUDA_SUCCESS) return;
  const std::lock_guard lock(the<std::mutex>());
  the<Timeline>().update();
}

}  // namespace

const Observer* observer() { return attached; }

const void* export_table(const CUuuid& id) {
  static constexpr ToolsTable kTable{[](const Observer* tool) { attached = tool; }, catch_up};
  require(std::ranges::equal(id.bytes, kToolsTableId.bytes), CUDA_ERROR_NOT_SUPPORTED);
  return &kTable;
}

void load_injection() {
  static std::atomic<bool> has_begun;
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  if (has_begun.exchange(true) || path == nullptr || *path == '\0') return;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* start = library != nullptr ? dlsym(library, "InitializeInjection") : nullptr;
  if (start == nullptr) return;
  reinterpret_cast<int (*)()>(start)();
}

}  // namespace sim::cuda
