#include "memory/driver_figure.h"

#include <unistd.h>

#include "base/text.h"

namespace aliquot::memory {
namespace {

using driver::ListedProcess;
using driver::ProcessKind;

const ListedProcess* find(const std::vector<ListedProcess>& processes, unsigned pid) {
  const auto found = std::ranges::find(processes, pid, &ListedProcess::pid);
  return found != processes.end() ? &*found : nullptr;
}

unsigned own_pid() { return static_cast<unsigned>(getpid()); }

}  // namespace

std::optional<DriverFigure::Processes> DriverFigure::list_cuda_processes() const {
  std::optional<Processes> processes = driver::list_processes(card_, ProcessKind::kCompute);
  if (processes && find(*processes, own_pid()) == nullptr) {
    for (const ListedProcess& client :
         driver::list_processes(card_, ProcessKind::kMps).value_or(Processes{})) {
      if (find(*processes, client.pid) == nullptr) processes->push_back(client);
    }
  }
  return processes;
}

void DriverFigure::expect_first_context() {
  const std::optional<Processes> processes = list_cuda_processes();
  const std::scoped_lock lock(mutex_);
  others_.clear();
  for (const ListedProcess& process : processes.value_or(Processes{})) {
    if (!contains(candidates_, process.pid)) others_.push_back(process.pid);
  }
}

void DriverFigure::note_first_context() {
  const std::optional<Processes> processes = list_cuda_processes();
  const std::scoped_lock lock(mutex_);
  candidates_.clear();
  for (const ListedProcess& process : processes.value_or(Processes{})) {
    if (!contains(others_, process.pid)) candidates_.push_back(process.pid);
  }
}

std::optional<unsigned> DriverFigure::identify(const Processes& processes) {
  const std::scoped_lock lock(mutex_);
  if (find(processes, own_pid()) != nullptr && !contains(others_, own_pid()))
    candidates_.assign(1, own_pid());
  if (candidates_.size() > 1)
    std::erase_if(candidates_, [&](unsigned pid) { return find(processes, pid) == nullptr; });
  if (candidates_.size() != 1) return std::nullopt;
  return candidates_.front();
}

std::optional<Bytes> DriverFigure::read() {
  const std::optional<Processes> processes = list_cuda_processes();
  const std::optional<unsigned> pid = processes ? identify(*processes) : std::nullopt;
  const ListedProcess* process = pid ? find(*processes, *pid) : nullptr;
  if (process == nullptr || !process->held) return std::nullopt;

  // A process that also draws is in both lists, each time with all that it holds.
  const Processes drawing = driver::list_processes(card_, ProcessKind::kGraphics).value_or(Processes{});
  const ListedProcess* also = find(drawing, *pid);
  return std::max(*process->held, also != nullptr ? also->held.value_or(0) : 0);
}

}  // namespace aliquot::memory
