#include "cli/supervisor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "base/file.h"

namespace aliquot {
namespace {

sigset_t awaited_signals() {
  sigset_t signals{};
  sigfillset(&signals);
  // These stop the whole group, for its use of the terminal.
  sigdelset(&signals, SIGTTIN);
  sigdelset(&signals, SIGTTOU);
  return signals;
}

// Lets a blocked signal have its usual effect on this process.
void obey(int signal) {
  sigset_t only{};
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
}

// A terminal signals the whole group, and so has reached the job already. But it tells only a session's
// leader that it has hung up.
bool is_for_job(const siginfo_t& signal, pid_t job) {
  if (signal.si_signo == SIGCHLD) return false;
  if (signal.si_code == SI_KERNEL) return signal.si_signo == SIGHUP && getsid(0) == getpid();
  return signal.si_pid != job && signal.si_pid != getpid();
}

int wait_for(pid_t job, const sigset_t& signals, const Chore& chore) {
  int status = 0;
  while (waitpid(job, &status, WNOHANG) == 0) {
    const Duration wait = chore ? chore() : 1h;
    const timespec span{.tv_sec = wait / 1s, .tv_nsec = (wait % 1s).count()};
    siginfo_t signal{};
    if (sigtimedwait(&signals, &signal, &span) < 0) continue;
    if (is_for_job(signal, job)) kill(job, signal.si_signo);
    if (signal.si_signo == SIGTSTP) obey(SIGTSTP);  // The shell waits for this process to stop.
  }
  return status;
}

}  // namespace

Ending supervise(const std::function<int()>& execute, const Chore& chore) {
  std::array<int, 2> failure{};  // closed by a successful exec
  if (pipe2(failure.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  const sigset_t signals = awaited_signals();
  sigset_t inherited{};
  sigprocmask(SIG_BLOCK, &signals, &inherited);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the status would be lost.

  const Time start = Clock::now();
  const pid_t parent = getpid(), job = fork();
  if (job < 0) throw_errno("cannot start the job");
  if (job == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &inherited, nullptr);
    const int cause = getppid() == parent ? execute() : ESRCH;
    _exit(write(failure[1], &cause, sizeof cause) < 0 ? 126 : 0);
  }

  Ending ending;
  close(failure[1]);
  if (read(failure[0], &ending.start_error, sizeof ending.start_error) <= 0) ending.start_error = 0;
  close(failure[0]);
  ending.wait_status = wait_for(job, signals, chore);
  ending.took = Clock::now() - start;
  return ending;
}

void end_like(const Ending& ending) {
  std::fflush(nullptr);
  if (!WIFSIGNALED(ending.wait_status)) _exit(WEXITSTATUS(ending.wait_status));
  const int signal = WTERMSIG(ending.wait_status);
  prctl(PR_SET_DUMPABLE, 0);  // The job's core file is the one that is wanted.
  std::signal(signal, SIG_DFL);
  obey(signal);
  _exit(128 + signal);  // The first process of a namespace cannot signal itself.
}

}  // namespace aliquot
