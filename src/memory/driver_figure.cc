#include "memory/driver_figure.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"

namespace aliquot::memory {
namespace {

using driver::ListedProcess;
using driver::ProcessKind;

const ListedProcess* find(const std::vector<ListedProcess>& processes, unsigned pid) {
  const auto found = std::ranges::find(processes, pid, &ListedProcess::pid);
  return found != processes.end() ? &*found : nullptr;
}

bool exists(unsigned pid) { return syscall(SYS_kill, pid, 0) == 0 || errno == EPERM; }

unsigned own_pid() { return static_cast<unsigned>(getpid()); }

}  // namespace

DriverFigure::DriverFigure(std::string uuid)
    : uuid_(std::move(uuid)), lists_local_pids_(driver::lists_local_pids()) {
  if (!lists_local_pids_) open_card();
}

void DriverFigure::open_card() {
  card_ = driver::open_card(uuid_);
  // The first call of each function takes the loader's lock, so it is made before any of Aliquot's is held.
  for (const auto kind : {ProcessKind::kCompute, ProcessKind::kGraphics, ProcessKind::kMps})
    driver::list_processes(card_, kind);
  state_ = Card::kOpen;
}

nvmlDevice_t DriverFigure::card() {
  if (state_ == Card::kClosed) open_card();
  return card_;
}

// Starting NVML adds 7% to a program's start, unless it happens while the driver makes the context.
CUresult DriverFigure::open_card_during(Call call) {
  Card closed = Card::kClosed;
  if (!state_.compare_exchange_strong(closed, Card::kOpening)) return call();
  const auto body = [](void* self) -> void* {
    static_cast<DriverFigure*>(self)->open_card();
    return nullptr;
  };
  try {
    start_thread("aliquot-nvml", body, this);
  } catch (const std::runtime_error&) {
    open_card();
  }
  const CUresult result = call();
  // Bounded, because in a library's constructor this thread holds the loader's lock, which the other needs.
  // Until that one is done there is simply no figure.
  for (const Time end = Clock::now() + 200ms; state_ != Card::kOpen && Clock::now() < end;) sleep_for(100us);
  return result;
}

std::optional<DriverFigure::Processes> DriverFigure::list_cuda_processes() {
  std::optional<Processes> processes = driver::list_processes(card(), ProcessKind::kCompute);
  if (processes && find(*processes, own_pid()) == nullptr) {
    for (const ListedProcess& client :
         driver::list_processes(card(), ProcessKind::kMps).value_or(Processes{})) {
      if (find(*processes, client.pid) == nullptr) processes->push_back(client);
    }
  }
  return processes;
}

CUresult DriverFigure::around_first_context(Call call) {
  std::vector<unsigned> others, candidates;
  CUresult result = CUDA_SUCCESS;
  if (lists_local_pids_) {
    result = open_card_during(call);
    candidates.push_back(own_pid());
  } else {
    for (const ListedProcess& process : list_cuda_processes().value_or(Processes{}))
      others.push_back(process.pid);
    result = call();
    for (const ListedProcess& process : list_cuda_processes().value_or(Processes{})) {
      if (!contains(others, process.pid)) candidates.push_back(process.pid);
    }
  }
  if (result != CUDA_SUCCESS) return result;
  const std::scoped_lock lock(mutex_);
  // Memory that outlives contexts keeps a process listed, so one that knows itself already is not new.
  if (candidates_.empty()) candidates_ = std::move(candidates);
  return result;
}

void DriverFigure::note_context() {
  const std::scoped_lock lock(mutex_);
  has_context_ = true;
}

void DriverFigure::after_last_context() {
  const std::scoped_lock lock(mutex_);
  has_context_ = false;
  if (candidates_ != std::vector{own_pid()}) candidates_.clear();
}

std::optional<unsigned> DriverFigure::identify(const Processes& processes) {
  const std::scoped_lock lock(mutex_);
  if (!has_context_) return std::nullopt;
  if (candidates_.size() > 1)
    std::erase_if(candidates_, [&](unsigned pid) { return find(processes, pid) == nullptr; });
  // The list is of this namespace if all of its processes exist here.
  if (candidates_.size() != 1 && find(processes, own_pid()) != nullptr &&
      std::ranges::all_of(processes, exists, &ListedProcess::pid)) {
    candidates_.assign(1, own_pid());
  }
  if (candidates_.size() != 1) return std::nullopt;
  return candidates_.front();
}

std::optional<Bytes> DriverFigure::read() {
  const std::optional<Processes> processes = list_cuda_processes();
  const std::optional<unsigned> pid = processes ? identify(*processes) : std::nullopt;
  const ListedProcess* process = pid ? find(*processes, *pid) : nullptr;
  if (process == nullptr || !process->held) return std::nullopt;

  // A process that also draws is in both lists, each time with all that it holds.
  const Processes drawing = driver::list_processes(card(), ProcessKind::kGraphics).value_or(Processes{});
  const ListedProcess* also = find(drawing, *pid);
  return std::max(*process->held, also != nullptr ? also->held.value_or(0) : 0);
}

}  // namespace aliquot::memory
