#pragma once

// The documents that pass between Aliquot and a container engine.

#include "tools/cdi/specification.h"

namespace aliquot::cdi {

// The text of a CDI file.
std::string to_json(const Specification& specification);

// A container that its runtime is creating.
struct Bundle {
  std::filesystem::path root;
  std::vector<std::string> library_path;  // the LD_LIBRARY_PATH of its first process
  // Where the bind mounts are that ask for "rw", and to which Docker's --read-only has added "ro".
  std::vector<std::string> made_read_only{};
};

// `state` is the JSON that an OCI runtime passes to a hook on stdin.
Bundle find_bundle(const std::string& state);

}  // namespace aliquot::cdi
