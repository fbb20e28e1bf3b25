#pragma once

// Reads a process's files in /proc. The parameter `process` is its folder there.

#include <optional>
#include <string>

namespace aliquot {

inline std::string proc_folder(int pid) { return "/proc/" + std::to_string(pid); }

// The numbers are as the kernel wrote them.
struct ProcessStatus {
  std::string pid;
  std::string parent;
  std::string started;
  bool is_stopped = false;  // by a signal or a debugger
  bool has_image = false;   // False for a kernel thread and for a zombie.
  bool is_loaded = false;   // False in the middle of an exec.
  bool has_environment = false;
};

std::optional<ProcessStatus> status_of(const std::string& process);

// The environment that the process started with. Empty if it cannot be read, as for another user's process.
// Waits for an exec in progress to finish.
std::string environment_of(const std::string& process);
std::string value_in(const std::string& environment, const char* name);

}  // namespace aliquot
