#pragma once

#include <string>
#include <vector>

#include "compute/meter.h"
#include "share/membership.h"

namespace aliquot::compute {

// The claims that other processes, in any share of the state folder, make on one GPU.
// Other shares' files are read and not mapped, since their owners could cut them short.
class Neighbours {
 public:
  Neighbours(const Membership& own, const layout::Account& account, const std::string& uuid)
      : own_(own), account_(account), gpu_key_(layout::gpu_key(uuid)) {}

  std::span<const Claim> claims(Time now);

  // Closes every file, for a time without work.
  void forget();

 private:
  struct Share {
    File file;
    off_t usage_offset;
    size_t slots;
  };

  void find_active_shares(Time now);
  std::optional<Share> open(const std::string& folder) const;
  std::span<const layout::Usage> read(const Share& share);
  void add_claim(const layout::Usage& usage, bool is_own_share);

  const Membership& own_;
  const layout::Account& account_;
  std::uint64_t gpu_key_;
  std::vector<Share> active_;
  Time next_search_;
  std::vector<layout::Usage> buffer_;
  std::vector<Claim> claims_;
};

}  // namespace aliquot::compute
