#include "cli/commands.h"
#include "cli/report.h"

namespace aliquot {
namespace {

// Moves the job's words out of the arguments. They must reach it untouched, and CLI11 would interpret some.
std::vector<std::string> take_job(const CLI::App& run, std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments.front() != run.get_name()) return {};
  auto word = arguments.begin() + 1;
  while (word != arguments.end() && word->starts_with('-') && *word != "--") {
    // CLI11 would take the next word for the value.
    if (word->ends_with('=')) refuse("{}: the value is empty", word->substr(0, word->find('=')));
    const CLI::Option* option = run.get_option_no_throw(*word++);
    if (option != nullptr && option->get_items_expected_min() > 0 && word != arguments.end() && *word != "--")
      ++word;
  }
  std::vector<std::string> job(word != arguments.end() && *word == "--" ? word + 1 : word, arguments.end());
  arguments.erase(word, arguments.end());
  return job;
}

int run_program(std::vector<std::string> arguments) {
  CLI::App program("Gives each job an exact share of an NVIDIA GPU.", "aliquot");
  program.set_version_flag("--version", "aliquot " ALIQUOT_VERSION);
  program.require_subcommand(0, 1);
  Invocation invocation;
  add_run_command(program, invocation);
  add_demo_command(program, invocation);

  // `aliquot --simulate run` means `aliquot run --simulate`.
  if (arguments.size() > 1 && arguments.front() == "--simulate") std::swap(arguments[0], arguments[1]);
  invocation.job = take_job(*program.get_subcommand("run"), arguments);
  std::ranges::reverse(arguments);
  try {
    program.parse(arguments);
  } catch (const CLI::Success& help_or_version) {
    return program.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    refuse("{} (see --help)", error.what());
  }
  if (program.get_subcommands().empty()) refuse("name a command\n\n{}", program.help());
  return invocation.status;
}

}  // namespace
}  // namespace aliquot

int main(int count, char** words) {
  try {
    return aliquot::run_program({words + 1, words + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "aliquot: %s\n", error.what());
    return aliquot::kOwnErrorStatus;
  }
}
