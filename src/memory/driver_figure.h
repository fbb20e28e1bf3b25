#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "driver/cuda_queries.h"
#include "driver/nvml_queries.h"

namespace aliquot::memory {

// What NVML says that this process holds on one card.
//
// In a PID namespace older drivers list host PIDs, and one of them may equal ours by chance. There the
// process is recognised as the entry that appears when it makes its first context.
class DriverFigure {
 public:
  explicit DriverFigure(std::string uuid);

  CUresult around_first_context(Call call);
  void note_context();
  void after_last_context();

  // Nothing while NVML fails or the process cannot be told from others.
  std::optional<Bytes> read();

 private:
  using Processes = std::vector<driver::ListedProcess>;
  enum class Card { kClosed, kOpening, kOpen };

  nvmlDevice_t card();
  void open_card();
  CUresult open_card_during(Call call);
  std::optional<Processes> list_cuda_processes();
  std::optional<unsigned> identify(const Processes& processes);

  std::string uuid_;
  bool lists_local_pids_;
  std::atomic<Card> state_{Card::kClosed};
  std::atomic<nvmlDevice_t> card_{};
  std::mutex mutex_;
  bool has_context_ = false;
  std::vector<unsigned> candidates_;  // appeared with the first context, and still listed
};

}  // namespace aliquot::memory
