#pragma once

// A share's lease: an empty file on which its jobs hold shared locks. Whoever removes the share holds it
// alone.

#include <fcntl.h>

#include "base/file.h"

namespace aliquot {

inline std::string lease_in(const std::string& share_folder) { return share_folder + "/lease"; }

inline bool is_leased(const std::string& share_folder) {
  const File lease = File::try_open(lease_in(share_folder), O_RDONLY | O_NOFOLLOW);
  return lease && lease.would_block(0, File::Lock::kExclusive) && !lease.would_block(0, File::Lock::kShared);
}

// Its share may have been removed, and another of that name made, since it was opened.
inline bool is_still_lease_of(const File& lease, const std::string& share_folder) {
  const auto held = facts_of(lease.descriptor());
  const auto named = facts_of(File::try_open(lease_in(share_folder), O_RDONLY).descriptor());
  return held && named && held->is_same_file(*named);
}

}  // namespace aliquot
