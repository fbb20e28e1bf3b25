#include "top/errand.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/file.h"

namespace aliquot::top {

Errand::Errand(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "aliquot");
  std::vector<char*> words(arguments.size() + 1);
  for (size_t index = 0; index < arguments.size(); ++index) words[index] = arguments[index].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  signal(SIGCHLD, SIG_DFL);  // If it came to us ignored, the exit status would be lost.

  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  // A group of its own, or Ctrl-Z could stop it while it holds a share's lock.
  posix_spawnattr_t attributes{};
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawn(&pid_, "/proc/self/exe", &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  output_ = ends[0];
  if (error == 0) return;
  close(output_);
  errno = error;
  throw_errno("cannot start aliquot " + arguments[1]);
}

Errand::~Errand() { close(output_); }

std::optional<bool> Errand::outcome() {
  std::array<char, 1024> bytes{};
  ssize_t count = 0;
  while ((count = read(output_, bytes.data(), bytes.size())) > 0) said_.append(bytes.data(), count);
  if (count < 0) return std::nullopt;
  int status = -1;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace aliquot::top
