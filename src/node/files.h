#pragma once

#include <filesystem>

#include "base/file.h"

namespace aliquot::node {

// Empty if it cannot be read.
std::string text_of(const std::filesystem::path& path);

enum class Durability { kCached, kOnDisk };

// Readers see the old file or the new one. A draft that a killed process has left is overwritten.
void replace_file(const std::filesystem::path& path, const std::filesystem::path& draft,
                  std::string_view content, mode_t mode, Durability durability = Durability::kCached);

// The sole right to change the host's folder and the CDI files, among threads and among plugins, of which two
// run at once during an upgrade. Its holder never calls the driver, and no tenant takes it.
class HostLock {
 public:
  explicit HostLock(const std::filesystem::path& host_folder);

 private:
  File file_;
};

}  // namespace aliquot::node
