#pragma once

#include <sys/types.h>

#include "base/file.h"

namespace aliquot {

// Keeps a terminal's signals from reaching a job before its supervisor has seen them. The job gets a process
// group of its own, in the background, and is given the terminal only when it is stopped for using it.
class JobGroup {
 public:
  // Without a controlling terminal, or if it is not `wanted`, the job stays in this process's group.
  explicit JobGroup(bool wanted);
  JobGroup(const JobGroup&) = delete;
  JobGroup& operator=(const JobGroup&) = delete;
  ~JobGroup() { take_terminal_back(); }

  bool is_apart() const { return static_cast<bool>(terminal_); }

  // Both sides of the fork call it with what the fork returned, since either may run first.
  void set_up(pid_t job);
  void send(int signal) const;
  // Hands the job the terminal, or else stops this process's group too, for the shell to see.
  void follow_stop(int signal) const;

 private:
  void give_terminal_to(pid_t group) const;
  void take_terminal_back() const;

  File terminal_;
  pid_t job_ = 0;
};

// Lets a signal have its usual effect on this process, although it is blocked.
void obey(int signal);

}  // namespace aliquot
