#include "host/presence.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/container.h"
#include "base/environment.h"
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

struct Image {
  bool exists = false;  // A thread of the kernel has none, nor has a process that has ended.
  bool is_loaded = false;
  bool has_environment = false;
};

Image image_of(const std::string& process) {
  // Counted from the field after the command's name, which may hold anything.
  constexpr size_t kSize = 20, kEndOfCode = 24, kStartOfEnvironment = 47, kEndOfEnvironment = 48;
  const std::string status = File::try_open(process + "/stat", O_RDONLY).read_up_to(4096);
  const std::vector<std::string> fields = split(status.substr(status.rfind(')') + 1), " ");
  if (fields.size() <= kEndOfEnvironment) return {};
  return {fields[kSize] != "0", fields[kEndOfCode] != "0",
          fields[kStartOfEnvironment] != fields[kEndOfEnvironment]};
}

bool has_or_awaits_environment(const std::string& process) {
  static const bool kernel_tells = image_of("/proc/self").is_loaded;  // gVisor does not.
  const Image image = image_of(process);
  return kernel_tells && image.exists && (!image.is_loaded || image.has_environment);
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

std::string value_in(const std::string& environment, const char* name) {
  const std::string start = std::string(1, '\0') + name + "=";
  const size_t at = environment.find(start);
  return at != std::string::npos ? environment.c_str() + at + start.size() : "";
}

std::vector<int> living_pids() {
  std::vector<int> pids;
  for (const std::string& entry : list_folder("/proc")) {
    if (const std::optional<int> pid = parse_number<int>(name_of(entry))) pids.push_back(*pid);
  }
  return pids;
}

// An exec cuts the open file short, and a newly opened one is empty until the program has been loaded.
std::string environment_of(int pid) {
  constexpr Duration kLongestExec = 500ms;
  const std::string process = "/proc/" + std::to_string(pid);
  for (const Time end = Clock::now() + kLongestExec;; sleep_for(100us)) {
    const File file = File::try_open(process + "/environ", O_RDONLY);
    const std::string text = file.read_up_to(4 << 20);
    char first = 0;
    const bool is_whole = !text.empty() && file.read_at(0, &first, 1);
    if (is_whole || !file || !has_or_awaits_environment(process) || Clock::now() > end) return '\0' + text;
  }
}

std::map<std::string, std::set<int>> shares_in_environments() {
  std::map<std::string, std::set<int>> folders;
  for (const int pid : living_pids()) {
    for (const std::string& folder : shares_named_in(environment_of(pid))) folders[folder].insert(pid);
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
