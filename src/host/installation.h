#pragma once

// Where Aliquot's own files are. They are found from the program, so the tree can be moved.

#include <filesystem>

namespace aliquot {

inline std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

inline std::filesystem::path library_folder() {
  return own_program().parent_path().parent_path() / "lib/aliquot";
}

inline std::filesystem::path simulator_folder() { return library_folder() / "sim"; }

}  // namespace aliquot
