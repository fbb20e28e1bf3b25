#pragma once

#include <filesystem>
#include <vector>

namespace aliquot::cdi {

// The mounts under this process's root at the time of construction. Paths must be canonical.
class Mounts {
 public:
  Mounts();

  const std::vector<std::filesystem::path>& points() const { return points_; }

  // False within a volume, where a change would outlast the container.
  bool is_in_image(const std::filesystem::path& path) const { return point_of(path) == "/"; }

  // Bind-mounts `source` over `file`, in this container only.
  void bind_over(const std::filesystem::path& file, const std::filesystem::path& source) const;
  // Mounts a new tmpfs that anyone can write on `folder`, in this container only.
  void add_tmpfs(const std::filesystem::path& folder) const;

 private:
  std::filesystem::path point_of(std::filesystem::path path) const;
  bool stop_propagation_at(const std::filesystem::path& path) const;

  std::vector<std::filesystem::path> points_;
};

}  // namespace aliquot::cdi
