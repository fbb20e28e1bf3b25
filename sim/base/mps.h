// How a process learns that it is a client of the simulated MPS.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace sim {

inline constexpr const char* kMpsFolderVariable = "CUDA_MPS_PIPE_DIRECTORY";
inline constexpr const char* kMpsLock = "/control_lock";

// As with the real driver, a process that finds no daemon runs without MPS and says nothing.
inline bool is_mps_running() {
  const char* folder = std::getenv(kMpsFolderVariable);
  const int lock =
      folder != nullptr ? open((folder + std::string(kMpsLock)).c_str(), O_RDONLY | O_CLOEXEC) : -1;
  if (lock < 0) return false;
  struct flock whole = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = 0, .l_pid = 0};
  const bool is_held = fcntl(lock, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
  close(lock);
  return is_held;
}

}  // namespace sim
