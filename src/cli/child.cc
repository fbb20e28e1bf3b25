#include "cli/child.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/file.h"
#include "host/messages.h"

namespace aliquot {

Child::Child(std::vector<std::string> words) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t index = 0; index < words.size(); ++index) arguments[index] = words[index].data();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket pair");

  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const int error = posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  errno = error;
  throw_errno("cannot start " + words[0]);
}

Child::~Child() {
  if (pid_ != 0) kill(pid_, SIGKILL);
  wait();
  close(socket_);
}

bool Child::wait() {
  int status = 0;
  return pid_ != 0 && waitpid(std::exchange(pid_, 0), &status, 0) > 0 && status == 0;
}

void Child::write_line(const std::string& line) {
  const std::string text = line + "\n";
  if (send(socket_, text.data(), text.size(), MSG_NOSIGNAL) < 0) throw_errno("cannot write to a job");
}

std::string Child::read_line() {
  std::string line;
  for (char letter = 0; read(socket_, &letter, 1) == 1; line += letter) {
    if (letter == '\n') return line;
  }
  refuse("a job ended early");
}

}  // namespace aliquot
