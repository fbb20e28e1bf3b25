#include "host/presence.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/container.h"
#include "base/environment.h"
#include "base/process.h"
#include "base/text.h"
#include "host/numbers.h"
#include "share/pid_locks.h"
#include "share/state.h"

namespace aliquot {
namespace {

// A container's paths mean nothing on the host, nor the host's in a container.
std::vector<std::string> shares_named_in(const std::string& environment) {
  const std::string shares = value_in(environment, kShareVariable);
  if (enclosing_container() != nullptr) return split(shares, ":");
  const bool are_ours = !shares.starts_with(std::string(kContainerFolder) + "/");
  return split((are_ours ? shares : "") + ":" + value_in(environment, kHostShareVariable), ":");
}

}  // namespace

bool has_cuda_processes(const std::string& folder) {
  const File state = File::try_open(SharedState::path_in(folder), O_RDONLY | O_NOFOLLOW);
  struct flock any_slot = {
      .l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = layout::kMostProcesses, .l_pid = 0};
  return state && fcntl(state.descriptor(), F_OFD_GETLK, &any_slot) == 0 && any_slot.l_type != F_UNLCK;
}

std::vector<CudaProcess> cuda_processes(const std::string& folder, const StateReader& state) {
  std::vector<CudaProcess> living;
  for (size_t slot = 0; const int pid : local_pids(folder, state.pids())) {
    if (pid >= 0 && state.is_alive(slot)) living.push_back({slot, pid});
    ++slot;
  }
  return living;
}

std::vector<int> living_pids() {
  std::vector<int> pids;
  for (const std::string& entry : list_folder("/proc")) {
    if (const std::optional<int> pid = parse_number<int>(name_of(entry))) pids.push_back(*pid);
  }
  return pids;
}

std::map<std::string, std::set<int>> shares_in_environments() {
  std::map<std::string, std::set<int>> folders;
  for (const int pid : living_pids()) {
    for (const std::string& folder : shares_named_in(environment_of(proc_folder(pid))))
      folders[folder].insert(pid);
  }
  return folders;
}

bool has_processes(const std::string& folder) {
  return is_leased(folder) || has_cuda_processes(folder) || shares_in_environments().contains(folder);
}

std::string describe_processes(const std::string& folder) {
  std::set<int> pids = shares_in_environments()[folder];
  if (const std::optional<StateReader> state = StateReader::open(folder)) {
    for (const CudaProcess& process : cuda_processes(folder, *state)) {
      if (process.pid > 0) pids.insert(process.pid);
    }
  }
  if (pids.empty()) return "processes that you cannot see (root can: fuser " + lease_in(folder) + ")";
  std::vector<std::string> words;
  words.reserve(pids.size());
  for (const int pid : pids) words.push_back(std::to_string(pid));
  return (pids.size() == 1 ? "a process (PID " : "processes (PIDs ") + join(words, ", ") + ")";
}

}  // namespace aliquot
