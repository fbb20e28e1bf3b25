#pragma once

#include <memory>
#include <string>
#include <vector>

#include "share/limits.h"
#include "share/state.h"

namespace aliquot {

// The folders of the shares that this process was started in, outermost first. A `run` inside a share
// adds one, and the limits of all of them hold.
std::vector<std::string> enclosing_shares();

// This process's place in one share.
struct Membership {
  explicit Membership(const std::string& share_folder);

  std::string folder;
  Limits limits;
  SharedState state;
  size_t slot;
};

using Memberships = std::vector<std::unique_ptr<Membership>>;

// Throws if a share cannot be joined: its limits could not be enforced.
Memberships join_enclosing_shares();

}  // namespace aliquot
