#pragma once

// The folder in which all users of a machine keep their shares: user-UID/NAME/{policy,state,lease}.
//
// A share made by `run` lasts while a process holds its lease or has it in its environment. Nothing here
// takes a lock that is wider than one share, and every step survives being killed.

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.h"
#include "share/limits.h"

namespace aliquot {

struct Share {
  std::filesystem::path folder;
  Limits limits;
  File lease;  // closed in a mere listing
};

class StateFolder {
 public:
  // Creates it, and this user's part of it, if need be.
  StateFolder();

  std::filesystem::path library_cache() const { return own_ / ".libraries"; }

  const std::filesystem::path& root() const { return root_; }

  // While this is open, systemd's cleaner of temporary files leaves the user's folder alone.
  File guard_from_cleaner() const;

  // Removes this user's shares that have ended.
  void collect() const;

  // Of all users.
  std::vector<Share> running_shares() const;

  // Joins this user's share of that name. Nothing if there is none.
  std::optional<Share> join(const std::string& name) const;
  // Throws if the share's files are gone while it runs: a new one of that name would be a second quota.
  void check_not_orphaned(const std::string& name) const;
  // Nothing if the name has just been taken.
  std::optional<Share> create(const std::string& name, const Limits& limits) const;

 private:
  std::filesystem::path scratch_path() const;

  std::filesystem::path root_;
  std::filesystem::path own_;
};

// Throws unless the name can be a share's.
void check_share_name(const std::string& name);
std::string generate_share_name(const std::string& program);

}  // namespace aliquot
