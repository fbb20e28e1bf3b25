#pragma once

#include <string>
#include <vector>

#include "compute/meter.h"
#include "compute/turns.h"
#include "share/membership.h"

namespace aliquot::compute {

// What a share's policy says of its turns on one GPU.
struct Terms {
  Terms(const Limits& limits, const std::string& uuid);

  Priority priority;
  double guarantee;
  double ceiling;
  bool paused;
};

// Anything else is garbage, and reads as zero, so that sums of times cannot overflow.
inline bool is_sane(Duration value) { return value > -Duration::max() / 8 && value < Duration::max() / 8; }

// The share as its account shows it, if it has work that it may run. Any contents are safe.
std::optional<Contender> contender_in(const layout::Account& account, size_t slots, const Terms& terms,
                                      std::uint64_t id, Time now);
Standing standing_in(const layout::Account& account);

// The other shares of the state folder that use one GPU. Their files are read and not mapped, since their
// owners could cut them short.
class Neighbours {
 public:
  Neighbours(std::string own_folder, std::string uuid);

  // Looks for shares that have come or changed, if it is time to, or `late_by` past that.
  void search_if_due(Time now, Priority own_priority, Duration late_by = {});

  // Adds what they are doing now.
  void read(Time now, std::vector<Claim>& claims, std::vector<Contender>& contenders);

  bool any() const { return !shares_.empty(); }
  // Both count idle shares too, which may have work at any moment.
  std::optional<Duration> shortest_burst_above(Priority priority) const;
  bool any_guaranteed() const;

 private:
  struct Share {
    File file;
    off_t account_offset;
    size_t slots;
    std::uint64_t id;
    Terms terms;
    Duration burst;
  };

  std::optional<Share> open(const std::string& folder, Time now, Priority own_priority);
  bool read_account(const File& file, off_t offset, size_t slots);

  std::string own_folder_;
  std::string uuid_;
  std::vector<Share> shares_;
  Time next_search_;
  std::unique_ptr<layout::Account> account_ = std::make_unique<layout::Account>();  // the last that was read
};

void add_claim(const layout::Usage& usage, bool is_own_share, std::vector<Claim>& claims);

}  // namespace aliquot::compute
