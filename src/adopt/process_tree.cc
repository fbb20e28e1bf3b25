#include "adopt/process_tree.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

namespace aliquot::adopt {

std::vector<Ancestor> lineage() {
  // Counted from the field after the command's name, which may hold anything.
  constexpr size_t kParentField = 1, kStartField = 19;
  constexpr size_t kDeepest = 256;
  const std::string space = own_namespace("pid");
  std::vector<Ancestor> ancestors;
  const auto add = [&](const std::string& folder) -> std::string {
    const std::string status = File::try_open(folder + "/stat", O_RDONLY).read_up_to(4096);
    const std::vector<std::string> fields = split(status.substr(status.rfind(')') + 1), " ");
    if (fields.size() <= kStartField) return "0";
    const std::string pid = status.substr(0, status.find(' '));
    ancestors.insert(ancestors.begin(), {"/proc/" + pid, join({space, pid, fields[kStartField]}, " ")});
    return fields[kParentField];
  };
  std::string parent = add("/proc/self");
  if (ancestors.empty()) return {{"/proc/self", std::to_string(getpid())}};
  while (parent != "0" && ancestors.size() < kDeepest) parent = add(parent.insert(0, "/proc/"));
  if (ancestors.front().folder != "/proc/1") add("/proc/1");
  return ancestors;
}

std::string environment_of(const Ancestor& ancestor) {
  return File::try_open(ancestor.folder + "/environ", O_RDONLY).read_up_to(4 << 20);
}

std::string own_namespace(const std::string& kind) {
  // The link's text, since a sandbox's kernel may give the file another inode at every opening.
  std::string text(64, '\0');
  text.resize(std::max<ssize_t>(readlink(("/proc/self/ns/" + kind).c_str(), text.data(), text.size()), 0));
  return text;
}

}  // namespace aliquot::adopt
