#pragma once

// Each command adds itself to the program, and sets `status` when it has run.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace aliquot {

struct Invocation {
  std::vector<std::string> job;  // the words after the command's own flags
  int status = 0;
};

void add_run_command(CLI::App& program, Invocation& invocation);
void add_demo_command(CLI::App& program, Invocation& invocation);

}  // namespace aliquot
