#include "tools/cdi/mounts.h"

#include <fcntl.h>
#include <sys/mount.h>

#include "base/file.h"
#include "base/text.h"

namespace aliquot::cdi {
namespace {

// The kernel writes a space as \040.
std::string unescape(std::string path) {
  for (size_t at = path.find('\\'); at != std::string::npos; at = path.find('\\', at + 1))
    path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
  return path;
}

}  // namespace

Mounts::Mounts() {
  constexpr size_t kPointColumn = 4;
  for (const std::string& line :
       split(File::open("/proc/self/mountinfo", O_RDONLY).read_up_to(64 << 20), "\n"))
    points_.emplace_back(unescape(split(line, " ").at(kPointColumn)));
}

std::filesystem::path Mounts::point_of(std::filesystem::path path) const {
  while (path.has_relative_path() && !contains(points_, path)) path = path.parent_path();
  return path;
}

// A volume may propagate mounts to the host and so hide the host's own files. MS_SLAVE prevents that.
bool Mounts::stop_propagation_at(const std::filesystem::path& path) const {
  return mount(nullptr, point_of(path).c_str(), nullptr, MS_SLAVE, nullptr) == 0;
}

void Mounts::bind_over(const std::filesystem::path& file, const std::filesystem::path& source) const {
  if (!stop_propagation_at(file) || mount(source.c_str(), file.c_str(), nullptr, MS_BIND, nullptr) != 0)
    throw_errno("cannot mount " + source.string() + " on " + file.string());
}

// The folder itself may be listed as a mount point although a volume covers it.
void Mounts::add_tmpfs(const std::filesystem::path& folder) const {
  if (!stop_propagation_at(folder.parent_path()) ||
      mount("tmpfs", folder.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777") != 0) {
    throw_errno("cannot mount a tmpfs on " + folder.string());
  }
}

}  // namespace aliquot::cdi
