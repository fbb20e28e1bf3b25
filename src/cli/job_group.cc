#include "cli/job_group.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

namespace aliquot {
namespace {

// Returns the mask as it was.
sigset_t change_mask(int how, int signal) {
  sigset_t only{}, before{};
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(how, &only, &before);
  return before;
}

void take_pending(int signal) {
  const sigset_t before = change_mask(SIG_UNBLOCK, signal);
  sigprocmask(SIG_SETMASK, &before, nullptr);
}

bool is_pending(int signal) {
  sigset_t pending{};
  return sigpending(&pending) == 0 && sigismember(&pending, signal) == 1;
}

}  // namespace

void obey(int signal) {
  std::raise(signal);
  take_pending(signal);
}

JobGroup::JobGroup(bool wanted) {
  if (wanted) terminal_ = File::try_open("/dev/tty", O_RDWR | O_NOCTTY | O_NONBLOCK);
}

void JobGroup::set_up(pid_t job) {
  job_ = job;
  if (is_apart()) setpgid(job, job);
}

void JobGroup::send(int signal) const { kill(is_apart() ? -job_ : job_, signal); }

void JobGroup::give_terminal_to(pid_t group) const {
  // From the background, the call would stop this process.
  const sigset_t before = change_mask(SIG_BLOCK, SIGTTOU);
  tcsetpgrp(terminal_.descriptor(), group);
  sigprocmask(SIG_SETMASK, &before, nullptr);
}

void JobGroup::take_terminal_back() const {
  if (is_apart() && job_ > 0 && tcgetpgrp(terminal_.descriptor()) == job_) give_terminal_to(getpgrp());
}

void JobGroup::follow_stop(int signal) const {
  if (signal == SIGSTOP) return;  // A debugger's, or meant for the job alone.
  if (signal != SIGTSTP && tcgetpgrp(terminal_.descriptor()) == getpgrp()) {
    give_terminal_to(job_);
  } else {
    take_terminal_back();
    kill(0, signal);
    take_pending(signal);
    // An orphaned group is not stopped, and no shell will ever give it the terminal.
    if (signal != SIGTSTP && !is_pending(SIGCONT)) send(SIGHUP);
  }
  send(SIGCONT);
}

}  // namespace aliquot
