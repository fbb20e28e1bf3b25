#include "base/unseen_child.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>

#include "base/text.h"

// A child that is cloned without an exit signal is hidden from wait(), but exec gives it that signal back. So
// such a child, the intermediate process, starts the program as a child of its own. Both run in the host's
// memory while the calling thread is suspended, as after vfork, and so make nothing but system calls.

namespace aliquot {
namespace {

struct Spawn {
  const char* path = nullptr;
  char* const* arguments = nullptr;
  char* const* environment = nullptr;
  std::array<int, 3> streams{};  // -1 for /dev/null
  std::optional<Time> deadline;  // Without one, nobody waits for the program.

  int pid = 0;
  int start_error = 0;
  bool has_timed_out = false;
  std::optional<int> wait_status;

  alignas(16) std::array<std::array<char, 32 << 10>, 2> stacks{};
};

// The kernel's forms of sigset_t and struct sigaction.
using SignalBits = std::uint64_t;
struct SignalAction {
  void (*handler)(int);
  std::array<long, 3> rest;
};
constexpr int kLastSignal = 64;

SignalBits change_signal_mask(int how, SignalBits signals) {
  SignalBits before = 0;
  syscall(SYS_rt_sigprocmask, how, &signals, &before, sizeof signals);
  return before;
}

SignalBits signals_with_handlers() {
  SignalBits signals = 0;
  for (int number = 1; number <= kLastSignal; ++number) {
    SignalAction action{};
    syscall(SYS_rt_sigaction, number, nullptr, &action, sizeof signals);
    if (action.handler != SIG_DFL && action.handler != SIG_IGN) signals |= SignalBits{1} << (number - 1);
  }
  return signals;
}

void close_other_descriptors(std::span<const int> kept) {
  const long folder = syscall(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY);
  alignas(dirent64) std::array<char, 4096> entries{};
  for (long size = 0; (size = syscall(SYS_getdents64, folder, entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < size; at += reinterpret_cast<const dirent64*>(&entries[at])->d_reclen) {
      int descriptor = 0;
      for (const char* digit = &entries[at] + offsetof(dirent64, d_name); *digit >= '0'; ++digit)
        descriptor = 10 * descriptor + (*digit - '0');
      if (descriptor > STDERR_FILENO && descriptor != folder && std::ranges::count(kept, descriptor) == 0)
        syscall(SYS_close, descriptor);
    }
  }
  syscall(SYS_close, folder);
}

int exec_spawned_program(void* data) {
  Spawn& spawn = *static_cast<Spawn*>(data);
  detach_from_parent({});
  syscall(SYS_execve, spawn.path, spawn.arguments, spawn.environment);
  spawn.start_error = errno;
  return 0;
}

void await_spawned_program(Spawn& spawn, int child) {
  int status = 0;
  while (syscall(SYS_wait4, child, &status, WNOHANG, nullptr) == 0) {
    if (Clock::now() > *spawn.deadline) {
      spawn.has_timed_out = true;
      syscall(SYS_kill, -child, SIGKILL);
      if (Clock::now() > *spawn.deadline + 1s) return;  // The program is stuck in the kernel.
    }
    sleep_for(1ms);
  }
  spawn.wait_status = status;
}

int run_intermediate_process(void* data) {
  Spawn& spawn = *static_cast<Spawn*>(data);
  change_signal_mask(SIG_SETMASK, ~SignalBits{0});
  const SignalAction default_action{};
  for (int number = 1; number <= kLastSignal; ++number)
    syscall(SYS_rt_sigaction, number, &default_action, nullptr, sizeof(SignalBits));
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    syscall(SYS_close, stream);  // Both calls below take the lowest free number.
    if (spawn.streams[stream] < 0 || syscall(SYS_dup, spawn.streams[stream]) < 0)
      syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
  }
  close_other_descriptors({});  // A copy of a pipe's end would keep the host's reader waiting.

  spawn.pid = clone(exec_spawned_program, spawn.stacks[1].end(), CLONE_VM | CLONE_VFORK | SIGCHLD, data);
  if (spawn.pid < 0) spawn.start_error = errno;
  if (spawn.pid > 0 && spawn.deadline) await_spawned_program(spawn, spawn.pid);
  return 0;
}

// The result is on the heap, because the host's thread may have a small stack.
std::unique_ptr<Spawn> spawn_unseen(const std::string& path, std::vector<std::string>& words,
                                    char* const* environment, std::array<int, 3> streams,
                                    std::optional<Time> deadline) {
  const std::vector<char*> arguments = pointers_to(words);
  auto spawn = std::make_unique<Spawn>();
  spawn->path = path.c_str();
  spawn->arguments = arguments.data();
  spawn->environment = environment;
  spawn->streams = streams;
  spawn->deadline = deadline;

  // None of the host's handlers may run in the clone. A fatal signal can still end the host meanwhile.
  const SignalBits before = change_signal_mask(SIG_BLOCK, signals_with_handlers());
  const int child =
      clone(run_intermediate_process, spawn->stacks[0].end(), CLONE_VM | CLONE_VFORK, spawn.get());
  if (child < 0) spawn->start_error = errno;
  while (child > 0 && syscall(SYS_wait4, child, nullptr, __WALL, nullptr) < 0 && errno == EINTR) continue;
  change_signal_mask(SIG_SETMASK, before);

  errno = spawn->start_error;
  if (errno != 0) throw_errno(path + " cannot be run");
  return spawn;
}

std::string describe_failure(const Spawn& spawn, Duration time_limit) {
  if (spawn.has_timed_out) return "did not finish in " + std::to_string(time_limit / 1s) + " s";
  if (!spawn.wait_status) return "was killed";
  const int status = *spawn.wait_status;
  if (WIFSIGNALED(status)) return "was killed by signal " + std::to_string(WTERMSIG(status));
  return "exited with status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace

void detach_from_parent(std::span<const int> kept) {
  syscall(SYS_setsid);
  close_other_descriptors(kept);
  change_signal_mask(SIG_SETMASK, 0);
}

int start_unseen(const std::string& path, std::vector<std::string> words, char* const* environment,
                 const File& input) {
  return spawn_unseen(path, words, environment, {input.descriptor(), -1, -1}, std::nullopt)->pid;
}

void run_unseen(std::vector<std::string> words, Duration time_limit) {
  const std::string path = std::exchange(words.front(), name_of(words.front()));
  // Non-blocking, so that output which does not fit is lost and does not stall the program.
  std::array<int, 2> ends{};
  if (syscall(SYS_pipe2, ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw_errno(path + " cannot be run");
  const File reader = File::adopt(ends[0]), writer = File::adopt(ends[1]);

  const auto spawn =
      spawn_unseen(path, words, environ, {-1, -1, writer.descriptor()}, Clock::now() + time_limit);
  if (spawn->wait_status == 0) return;
  const std::string errors = reader.read_up_to(255);
  const std::string line = errors.substr(0, errors.find_first_of("\r\n"));
  throw std::runtime_error(path + " " + describe_failure(*spawn, time_limit) +
                           (line.empty() ? "" : " (" + line + ")"));
}

}  // namespace aliquot
