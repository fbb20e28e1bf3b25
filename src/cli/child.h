#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace aliquot {

// A process that this one talks to in lines. It is killed if it is still running at the end.
class Child {
 public:
  explicit Child(std::vector<std::string> words);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void write_line(const std::string& line);
  // Throws if the process has ended.
  std::string read_line();

  // Returns whether it exited with status 0.
  bool wait();

 private:
  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace aliquot
