#include "host/command_check.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "elf/program.h"

namespace aliquot {
namespace {

namespace fs = std::filesystem;
using Words = std::span<const std::string>;

// The tables hold their lists as words separated by spaces.
bool is_among(std::string_view word, std::string_view list) {
  return !word.empty() && fmt::format(" {} ", list).find(fmt::format(" {} ", word)) != std::string::npos;
}

// Programs that start a job somewhere Aliquot's library does not follow. In right_way, {} is the program.
struct Escape {
  std::string_view programs;
  std::string_view verbs;  // The subcommands that start a job. Empty if the program always does.
  std::string_view cause;
  std::string_view right_way;
};

// Words that may stand between a program and its verb, as in `docker container run`.
constexpr std::string_view kVerbGroups = "container compose service stack pod kube task tasks instance job";

constexpr std::string_view kInContainer = "starts the job in a container, which Aliquot does not follow into";
constexpr std::string_view kInImage =
    "put Aliquot's folder (the one with bin/ and lib/) into the container, and make the container's command "
    "`/opt/aliquot/bin/aliquot run ... -- COMMAND`";
constexpr std::string_view kToScheduler = "hands the job to a scheduler";
constexpr std::string_view kToDaemon = "hands the job to a daemon";
constexpr std::string_view kToMachine = "hands the job to another machine";
constexpr std::string_view kDropsPreload = "drops LD_PRELOAD, which loads Aliquot";

constexpr Escape kEscapes[] = {
    {"docker podman nerdctl docker-compose podman-compose", "run exec start restart create up deploy play",
     kInContainer,
     "give the container a share, as in `aliquot create NAME ... && aliquot cdi NAME --output "
     "/etc/cdi/aliquot-NAME.json`, then `docker run --device aliquot/share=NAME IMAGE`, likewise with "
     "podman; an `aliquot run` in there can tighten it"},
    {"apptainer singularity", "run exec shell start", kInContainer,
     "bind Aliquot's folder (the one with bin/ and lib/) and run it there, as in `apptainer exec --nv --bind "
     "FOLDER:/opt/aliquot IMAGE /opt/aliquot/bin/aliquot run ... -- COMMAND`"},
    {"ctr crictl enroot lxc incus", "run exec start create launch", kInContainer, kInImage},
    {"kubectl oc", "run exec apply create replace debug rsh", "hands the job to a cluster", kInImage},
    {"sbatch", "", kToScheduler,
     "sbatch --wrap 'aliquot run ... -- COMMAND', or the same in the job's script"},
    // Slurm's daemon starts the tasks, on nodes where this share and its libraries may not exist.
    {"srun salloc", "", kToScheduler, "srun [OPTIONS] aliquot run ... -- COMMAND"},
    {"qsub qrsh bsub condor_submit", "", kToScheduler,
     "put `aliquot run ... -- COMMAND` in the submitted job"},
    {"at", "", kToDaemon, "echo 'aliquot run ... -- COMMAND' | at TIME"},
    {"batch", "", kToDaemon, "echo 'aliquot run ... -- COMMAND' | batch"},
    {"systemd-run run0", "", kToDaemon, "{} [OPTIONS] aliquot run ... -- COMMAND"},
    {"systemctl", "start restart", kToDaemon, "write ExecStart=aliquot run ... -- COMMAND in the unit"},
    {"tmux", "new new-session neww new-window splitw split-window send send-keys", kToDaemon,
     "tmux new-session 'aliquot run ... -- COMMAND'"},
    {"ssh rsh mosh pdsh clush", "", kToMachine, "ssh HOST aliquot run ... -- COMMAND"},
    {"mpirun mpiexec", "", kToMachine, "{} [OPTIONS] aliquot run --name NAME ... -- COMMAND"},
    {"sudo doas pkexec", "", kDropsPreload, "{} aliquot run ... -- COMMAND"},
    {"su runuser", "", kDropsPreload, "{} USER -c 'aliquot run ... -- COMMAND'"},
};

// Programs that start the rest of their command line, with their own environment.
struct Wrapper {
  std::string_view programs;
  std::string_view options_with_value;
  size_t operands = 0;  // Between the options and the command.
};

constexpr std::string_view kSystemdRunOptions =
    "-u -p -E --unit --property --setenv --slice --description --uid --gid --nice";

constexpr Wrapper kWrappers[] = {
    {"nohup setsid", ""},
    {"nice", "-n --adjustment"},
    {"ionice", "-c -n --class --classdata"},
    {"time", "-f -o --format --output"},
    {"timeout", "-k -s --kill-after --signal", 1},
    {"stdbuf", "-i -o -e --input --output --error"},
    {"taskset", "", 1},
    {"chrt", "-T -P -D", 1},
    {"flock", "-w -E --timeout --wait --conflict-exit-code", 1},
    {"numactl",
     "-i -p -P -m -N -C -c --interleave --preferred --preferred-many --membind --cpunodebind --physcpubind"},
    {"xargs", "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs"},
    {"systemd-run", kSystemdRunOptions},
};

struct Option {
  std::string name;
  std::string value;
};

// Removes the leading options from the words, reading them as getopt_long does.
std::vector<Option> take_options(Words& words, std::string_view with_value) {
  const auto take_word = [&]() -> std::string {
    if (words.empty()) return {};
    const std::string& word = words.front();
    words = words.subspan(1);
    return word;
  };
  std::vector<Option> options;
  while (!words.empty() && words.front().starts_with('-')) {
    const std::string word = take_word();
    if (word == "--") break;
    if (const size_t equals = word.find('='); word.starts_with("--") && equals != std::string::npos) {
      options.push_back({word.substr(0, equals), word.substr(equals + 1)});
    } else if (word.starts_with("--") || word == "-") {
      options.push_back({word, is_among(word, with_value) ? take_word() : ""});
    } else {
      for (size_t i = 1; i < word.size(); ++i) {
        Option& option = options.emplace_back(Option{{'-', word[i]}, ""});
        if (!is_among(option.name, with_value)) continue;
        option.value = i + 1 < word.size() ? word.substr(i + 1) : take_word();
        break;
      }
    }
  }
  return options;
}

bool has_option(const std::vector<Option>& options, std::string_view names) {
  return std::any_of(options.begin(), options.end(),
                     [&](const Option& option) { return is_among(option.name, names); });
}

// Splits a script into simple commands. It knows quotes and comments, and expands nothing.
std::vector<std::vector<std::string>> split_script(std::string_view script) {
  std::vector<std::vector<std::string>> commands(1);
  bool in_word = false;
  const auto word = [&]() -> std::string& {
    if (!std::exchange(in_word, true)) commands.back().emplace_back();
    return commands.back().back();
  };
  char quote = 0;
  for (size_t i = 0; i < script.size(); ++i) {
    const char c = script[i];
    if (c == '\\' && quote != '\'' && i + 1 < script.size()) {
      if (script[++i] != '\n') word() += script[i];
    } else if (quote != 0) {
      if (c == quote) quote = 0;
      if (quote != 0) word() += c;
    } else if (c == '\'' || c == '"') {
      quote = c;
      word();
    } else if (c == '#' && !in_word) {
      i = std::min(script.find('\n', i), script.size()) - 1;
    } else if (script.substr(i, 2) == "<<") {
      break;  // What follows is a here-document's text.
    } else if (std::string_view(" \t;&|()\n").find(c) != std::string_view::npos) {
      in_word = false;
      if (c != ' ' && c != '\t') commands.emplace_back();
    } else {
      word() += c;
    }
  }
  return commands;
}

fs::path find_program(const std::string& name, std::string_view search_path) {
  std::error_code ignored;
  if (name.empty()) return {};
  if (name.find('/') != std::string::npos) return fs::exists(name, ignored) ? name : "";
  fs::path not_executable;
  for (size_t start = 0; start <= search_path.size();) {
    const size_t end = std::min(search_path.find(':', start), search_path.size());
    fs::path candidate = fs::path(start == end ? "." : search_path.substr(start, end - start)) / name;
    start = end + 1;
    if (!fs::is_regular_file(candidate, ignored)) continue;
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
    if (not_executable.empty()) not_executable = candidate;
  }
  return not_executable;
}

[[noreturn]] void refuse_command(std::string_view command, std::string_view cause,
                                 std::string_view right_way) {
  throw std::runtime_error(
      fmt::format("`{}` {}, so the limits would not apply.\nRun Aliquot inside it instead: {}", command,
                  cause, right_way));
}

bool only_asks_for_help(Words arguments) {
  return arguments.size() == 1 && is_among(arguments.front(), "--help -help -h --usage --version -V");
}

// Whether the arguments keep the job on this machine and in this process tree after all.
bool stays_here(const std::string& name, Words arguments) {
  if (name == "systemd-run") {
    return has_option(take_options(arguments, kSystemdRunOptions), "--scope");
  }
  return is_among(name, "mpirun mpiexec") &&
         std::none_of(arguments.begin(), arguments.end(), [](const std::string& word) {
           return is_among(word.substr(0, word.find('=')),
                           "-H -host --host -hosts -hostfile --hostfile -machinefile --machinefile");
         });
}

// The tools' options are too many to list, so any word after an option may be its value, and is passed over.
void refuse_verbs(const Escape& escape, std::string command, Words arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (is_among(word, escape.verbs)) {
      if (only_asks_for_help(arguments.subspan(i + 1))) return;
      refuse_command(fmt::format("{} {}", command, word), escape.cause, escape.right_way);
    }
    const bool may_be_value =
        i > 0 && arguments[i - 1].starts_with('-') && arguments[i - 1].find('=') == std::string::npos;
    if (is_among(word, kVerbGroups)) {
      command.append(" ").append(word);
    } else if (!word.starts_with('-') && !may_be_value) {
      return;
    }
  }
}

void refuse_escapes(const fs::path& program, Words arguments) {
  const std::string name = program.filename();
  // These are also likely names for a user's own program.
  if (is_among(name, "at batch") && program.has_parent_path() && program.parent_path().filename() != "bin")
    return;
  for (const Escape& escape : kEscapes) {
    if (!is_among(name, escape.programs) || stays_here(name, arguments)) continue;
    if (escape.verbs.empty())
      refuse_command(name, escape.cause, fmt::format(fmt::runtime(escape.right_way), name));
    refuse_verbs(escape, name, arguments);
  }
}

// Follows a command through every program that it is seen to start. Copied for each, as an environment is.
class Inspector {
 public:
  Inspector(std::string search_path, std::optional<std::string>& warning)
      : search_path_(std::move(search_path)), warning_(warning) {}

  void inspect(Words words) const {
    // A script can name itself as its interpreter.
    if (words.empty() || depth_ == 32) return;
    Inspector inner = *this;
    ++inner.depth_;
    inner.inspect_program(words);
  }

 private:
  void inspect_program(Words words) {
    const std::string name = fs::path(words.front()).filename();
    const fs::path program = find_program(words.front(), search_path_);
    Words arguments = words.subspan(1);
    if (only_asks_for_help(arguments) && is_known_escape(name)) return;
    refuse_escapes(program.empty() ? fs::path(words.front()) : program, arguments);
    inspect_file(program, arguments);

    if (name == "env") inspect_env(arguments);
    if (is_among(name, "sh bash dash ash ksh zsh") &&
        has_option(take_options(arguments, "-o -O --rcfile --init-file"), "-c") && !arguments.empty()) {
      for (const std::vector<std::string>& command : split_script(arguments.front())) inspect_shell(command);
    }
    for (const Wrapper& wrapper : kWrappers) {
      if (!is_among(name, wrapper.programs)) continue;
      take_options(arguments, wrapper.options_with_value);
      inspect(arguments.subspan(std::min(wrapper.operands, arguments.size())));
    }
  }

  static bool is_known_escape(const std::string& name) {
    return std::any_of(std::begin(kEscapes), std::end(kEscapes),
                       [&](const Escape& escape) { return is_among(name, escape.programs); });
  }

  void inspect_file(const fs::path& program, Words arguments) const {
    if (std::vector<std::string> command = interpreter_of(program); !command.empty()) {
      command.push_back(program);
      command.insert(command.end(), arguments.begin(), arguments.end());
      inspect(command);
    } else if (const auto privilege = why_preload_is_dropped(program)) {
      refuse_command(
          program.string(), fmt::format("{}, and such a program {}", *privilege, kDropsPreload),
          "have it start `aliquot run ... -- COMMAND`, or use a copy of it that has no such privilege");
    } else if (const auto reason = why_preload_cannot_load(program); reason && !warning_) {
      warning_ = fmt::format(
          "{} {}, so Aliquot cannot load into it and does not limit its own use of the GPU. The limits hold "
          "for the ordinary programs that it starts.",
          program.string(), *reason);
    }
  }

  void inspect_env(Words words) {
    for (const Option& option : take_options(words, "-u -C -S -a --unset --chdir --split-string --argv0")) {
      if (is_among(option.name, "-S --split-string")) {
        std::vector<std::string> command = split_script("env " + option.value).front();
        command.insert(command.end(), words.begin(), words.end());
        return inspect(command);
      }
      if (is_among(option.name, "- -i --ignore-environment")) drop_preload("env -i");
      if (is_among(option.name, "-u --unset") && option.value == "LD_PRELOAD")
        drop_preload("env -u LD_PRELOAD");
    }
    inspect(take_assignments(words));
  }

  void inspect_shell(Words words) {
    while (!words.empty() && is_among(words.front(), "! { if then elif else while until do")) {
      words = words.subspan(1);
    }
    words = take_assignments(words);
    if (words.empty()) return;
    Words rest = words.subspan(1);
    if (words.front() == "export") {
      take_assignments(rest);
    } else if (words.front() == "unset" && std::find(rest.begin(), rest.end(), "LD_PRELOAD") != rest.end()) {
      drop_preload("unset LD_PRELOAD;");
    } else if (is_among(words.front(), "exec command")) {
      const std::vector<Option> options = take_options(rest, "-a");
      if (has_option(options, "-c")) drop_preload("exec -c");
      if (!has_option(options, "-v -V")) inspect(rest);
    } else {
      inspect(words);
    }
  }

  Words take_assignments(Words words) {
    for (; !words.empty() && words.front().find('=') != std::string::npos; words = words.subspan(1)) {
      const std::string& word = words.front();
      if (word.starts_with("PATH=") && word.find('$') == std::string::npos) search_path_ = word.substr(5);
      if (word.starts_with("LD_PRELOAD=") && word.find("$LD_PRELOAD") == std::string::npos &&
          word.find("${LD_PRELOAD") == std::string::npos) {
        drop_preload(word);
      }
    }
    return words;
  }

  [[noreturn]] static void drop_preload(std::string_view how) {
    refuse_command(how, kDropsPreload, fmt::format("{} aliquot run ... -- COMMAND", how));
  }

  std::string search_path_;
  std::optional<std::string>& warning_;
  int depth_ = 0;
};

}  // namespace

CheckedCommand check_command(const std::vector<std::string>& words) {
  if (words.empty()) throw std::runtime_error("no command was given");
  const char* variable = std::getenv("PATH");
  const std::string search_path = variable != nullptr ? variable : "/bin:/usr/bin";
  CheckedCommand checked{.program = find_program(words.front(), search_path), .warning = std::nullopt};
  Inspector(search_path, checked.warning).inspect(words);
  return checked;
}

}  // namespace aliquot
