// How the simulated driver tells the simulated CUPTI what it does. As with the real ones, an export table
// joins them.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "base/hardware.h"

namespace sim {

struct Activity {
  enum class Kind { kNone, kKernel, kCopy, kMemset };

  Kind kind = Kind::kNone;
  const char* name = nullptr;  // Of a kernel. It lasts only until the work is submitted.
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  Bytes bytes = 0;  // Copied or set; for a kernel, its dynamic shared memory.
  bool from_host = false;
  bool to_host = false;
  bool between_gpus = false;
  CUdevice device = 0;
  std::uint32_t stream = 0;
};

// The last two are called with the driver's mutex held.
struct Observer {
  void (*enter)(const char* function);
  void (*leave)(const char* function, CUresult result);
  std::uint64_t (*submit)(const Activity& activity);
  void (*finish)(std::uint64_t submitted, Nanos start, Nanos end);
};

struct ToolsTable {
  void (*attach)(const Observer* observer);
  // Tells the observer of the work that has finished by now.
  void (*catch_up)();
};

inline constexpr CUuuid kToolsTableId{"simulated tools"};

}  // namespace sim
