#include "base/process.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

namespace aliquot {
namespace {

bool has_or_awaits_environment(const std::string& process) {
  const std::optional<ProcessStatus> status = status_of(process);
  if (!status || !status->has_image) return false;
  if (status->is_loaded) return status->has_environment;
  // gVisor shows no process as loaded.
  return status_of("/proc/self").value_or(ProcessStatus{}).is_loaded;
}

}  // namespace

std::optional<ProcessStatus> status_of(const std::string& process) {
  // Counted from the field after the command's name, which may hold anything.
  constexpr size_t kParent = 1, kStarted = 19, kSize = 20, kEndOfCode = 24;
  constexpr size_t kStartOfEnvironment = 47, kEndOfEnvironment = 48;
  const std::string text = File::try_open(process + "/stat", O_RDONLY).read_up_to(4096);
  const std::vector<std::string> fields = split(text.substr(text.rfind(')') + 1), " ");
  if (fields.size() <= kEndOfCode) return std::nullopt;
  return ProcessStatus{.pid = text.substr(0, text.find(' ')),
                       .parent = fields[kParent],
                       .started = fields[kStarted],
                       .is_stopped = fields[0] == "T" || fields[0] == "t",
                       .has_image = fields[kSize] != "0",
                       .is_loaded = fields[kEndOfCode] != "0",
                       .has_environment = fields.size() > kEndOfEnvironment &&
                                          fields[kStartOfEnvironment] != fields[kEndOfEnvironment]};
}

// An exec truncates an open /proc/PID/environ, and a new one is empty until the program has been loaded.
std::string environment_of(const std::string& process) {
  constexpr Duration kLongestExec = 500ms;
  for (const Time end = Clock::now() + kLongestExec;; sleep_for(100us)) {
    const File file = File::try_open(process + "/environ", O_RDONLY);
    std::string text = file.read_up_to(4 << 20);
    char first = 0;
    const bool is_whole = !text.empty() && file.read_at(0, &first, 1);
    if (is_whole || !file || !has_or_awaits_environment(process) || Clock::now() > end) return text;
  }
}

std::string value_in(const std::string& environment, const char* name) {
  const std::string start = std::string(name) + "=";
  if (environment.starts_with(start)) return environment.c_str() + start.size();
  const size_t at = environment.find('\0' + start);
  return at != std::string::npos ? environment.c_str() + at + 1 + start.size() : "";
}

}  // namespace aliquot
