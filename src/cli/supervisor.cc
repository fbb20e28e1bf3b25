#include "cli/supervisor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "base/text.h"
#include "cli/job_group.h"
#include "host/drain.h"
#include "host/messages.h"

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

// A terminal signals the whole group, and so has reached a job that is in it. But it tells only a session's
// leader that it has hung up.
bool is_for_job(const siginfo_t& signal, pid_t job, const JobGroup& group) {
  if (signal.si_signo == SIGCHLD) return false;
  if (signal.si_code == SI_KERNEL)
    return group.is_apart() || (signal.si_signo == SIGHUP && getsid(0) == getpid());
  return signal.si_pid != job && signal.si_pid != getpid();
}

// Passes signals on to the job. One that asks it to end may first wait for a drain, or until it is repeated.
class Relay {
 public:
  Relay(const JobGroup& group, const std::optional<std::string>& share_to_drain)
      : group_(group), share_to_drain_(share_to_drain) {}

  void pass(int signal) {
    const bool asks_to_end = signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
    if (!share_to_drain_ || !asks_to_end) return group_.send(signal);
    if (!contains(held_, signal)) {
      if (held_.empty()) first_at_ = Clock::now();
      held_.push_back(signal);
    } else if (Clock::now() - first_at_ > kEchoWithin) {
      release();
    }
  }

  // Returns how soon to call it again.
  Duration tend() {
    if (held_.empty()) return 1h;
    try {
      if (!drain_) drain_.emplace(*share_to_drain_);
      if (!drain_->is_over()) return Drain::kAskEvery;
    } catch (const std::runtime_error& error) {
      warn("the job's GPU work cannot be drained: {}", error.what());
    }
    release();
    return 1h;
  }

 private:
  // `timeout` signals its child and then its group, which is no sign of impatience.
  static constexpr Duration kEchoWithin = 100ms;

  void release() {
    for (const int signal : std::exchange(held_, {})) group_.send(signal);
    drain_.reset();
  }

  const JobGroup& group_;
  const std::optional<std::string>& share_to_drain_;
  std::vector<int> held_;
  Time first_at_;
  std::optional<Drain> drain_;
};

int wait_for(pid_t job, const JobGroup& group, Relay relay, const sigset_t& signals, const Chore& chore) {
  while (true) {
    if (int status = 0; waitpid(job, &status, WNOHANG | (group.is_apart() ? WUNTRACED : 0)) != 0) {
      if (!WIFSTOPPED(status)) return status;
      group.follow_stop(WSTOPSIG(status));
    }
    const Duration wait = std::min<Duration>(chore ? chore() : 1h, relay.tend());
    const timespec span{.tv_sec = wait / 1s, .tv_nsec = (wait % 1s).count()};
    siginfo_t signal{};
    if (sigtimedwait(&signals, &signal, &span) < 0) continue;
    if (is_for_job(signal, job, group)) relay.pass(signal.si_signo);
    if (signal.si_signo == SIGTSTP && !group.is_apart())
      obey(SIGTSTP);  // The shell waits for this process to stop.
  }
}

}  // namespace

Ending supervise(const std::function<int()>& execute, const Chore& chore,
                 const std::optional<std::string>& share_to_drain) {
  std::array<int, 2> failure{};  // closed by a successful exec
  if (pipe2(failure.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  const sigset_t signals = awaited_signals();
  sigset_t inherited{};
  sigprocmask(SIG_BLOCK, &signals, &inherited);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the status would be lost.

  JobGroup group(share_to_drain.has_value());
  const Time start = Clock::now();
  const pid_t parent = getpid(), job = fork();
  if (job < 0) throw_errno("cannot start the job");
  group.set_up(job);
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
  ending.wait_status = wait_for(job, group, Relay(group, share_to_drain), signals, chore);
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
