#pragma once

// What /proc tells of a process, which is named by its folder there.

#include <optional>
#include <string>

namespace aliquot {

inline std::string proc_folder(int pid) { return "/proc/" + std::to_string(pid); }

// The numbers are as the kernel wrote them.
struct ProcessStatus {
  std::string pid;
  std::string parent;
  std::string started;
  bool has_image = false;  // A thread of the kernel has none, nor has a process that has ended.
  bool is_loaded = false;
  bool has_environment = false;
};

std::optional<ProcessStatus> status_of(const std::string& process);

// The one that it started with. Empty if it cannot be read, as when it is another user's. Waits out an exec.
std::string environment_of(const std::string& process);
std::string value_in(const std::string& environment, const char* name);

}  // namespace aliquot
