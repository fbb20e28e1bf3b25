#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "driver/nvml_queries.h"

namespace aliquot::memory {

// What NVML says that this process holds on one card.
//
// In a PID namespace older drivers list host PIDs, and one of them may equal ours by chance. So the
// process is recognised as the entry that appears when it makes its first context.
class DriverFigure {
 public:
  explicit DriverFigure(nvmlDevice_t card) : card_(card) {}

  void expect_first_context();
  void note_first_context();

  // Nothing while NVML fails or the process cannot be told from others.
  std::optional<Bytes> read();

 private:
  using Processes = std::vector<driver::ListedProcess>;

  std::optional<Processes> list_cuda_processes() const;
  std::optional<unsigned> identify(const Processes& processes);

  nvmlDevice_t card_;
  std::mutex mutex_;
  std::vector<unsigned> others_;      // listed before our first context
  std::vector<unsigned> candidates_;  // appeared with it, and still listed
};

}  // namespace aliquot::memory
