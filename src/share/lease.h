#pragma once

// A share's lease: an empty file on which its jobs hold shared locks. Whoever removes the share holds it
// alone. Those locks are on byte 0.

#include <fcntl.h>

#include "base/file.h"
#include "base/kept_opening.h"

namespace aliquot {

inline std::string lease_in(const std::string& share_folder) { return share_folder + "/lease"; }

// Each program of a job locks this byte as it starts, and keeps the lock whatever it does to its descriptors
// and its title. Nobody locks it alone, so a command that looks for ended shares is never in the way.
constexpr off_t kMembersByte = 1;

inline void hold_lease_as_member(const std::string& share_folder) {
  hold_shared_lock(lease_in(share_folder), kMembersByte);
}

inline bool is_leased(const std::string& share_folder) {
  const File lease = File::try_open(lease_in(share_folder), O_RDONLY | O_NOFOLLOW);
  const auto is_shared = [&](off_t byte) {
    return lease.would_block(byte, File::Lock::kExclusive) && !lease.would_block(byte, File::Lock::kShared);
  };
  return lease && (is_shared(0) || is_shared(kMembersByte));
}

// Its share may have been removed, and another of that name made, since it was opened.
inline bool is_still_lease_of(const File& lease, const std::string& share_folder) {
  const auto held = facts_of(lease.descriptor());
  const auto named = facts_of(File::try_open(lease_in(share_folder), O_RDONLY).descriptor());
  return held && named && held->is_same_file(*named);
}

}  // namespace aliquot
