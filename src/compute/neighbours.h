#pragma once

#include <string>
#include <vector>

#include "compute/meter.h"
#include "compute/terms.h"
#include "compute/turns.h"
#include "share/membership.h"
#include "share/state_reader.h"

namespace aliquot::compute {

// A wish to run lasts this long, so a process that is stopped or killed keeps the others waiting no longer.
constexpr Duration kWish = 10ms;

// What a process knows of the other shares may be this much out of date before a launch must wait for a
// search.
constexpr Duration kOldestSearch = 1s;

// Whether a process wished to run at any time after `since`. Garbage far ahead does not read as work.
inline bool has_wished(const layout::Usage& usage, Time since, Time now) {
  const Time until = usage.wants_until;
  return until > since && until <= now + 2 * kWish;
}

// Anything else is garbage, and reads as zero, so that sums of times cannot overflow.
inline bool is_sane(Duration value) { return value > -Duration::max() / 8 && value < Duration::max() / 8; }

inline Contender contender_of(std::uint64_t id, const Terms& terms, bool has_gaps, const Standing& standing) {
  return {id, terms.priority, terms.guarantee, has_gaps, standing, terms.is_concurrent};
}

// The share as its account shows it, if it has work that it may run. Any contents are safe.
std::optional<Contender> contender_in(const layout::Account& account, size_t slots, const Terms& terms,
                                      std::uint64_t id, Time now);
Standing standing_in(const layout::Account& account);

// The other shares of the state folder that use one GPU.
class Neighbours {
 public:
  Neighbours(std::string own_folder, std::string uuid);
  ~Neighbours();

  // Looks for shares that have come or changed, if it is time to, or `late_by` past that. Launches wait
  // meanwhile, so a crowd is searched a few shares a call, unless the search is kOldestSearch late.
  void search_if_due(Time now, Priority own_priority, Duration late_by = {});

  // Adds what they are doing now. Each costs a system call. So in a crowd, unless `needs_all`, those that
  // neither run nor outrank this one are taken to be as they were a few milliseconds ago.
  void read(Time now, bool needs_all, std::vector<Claim>& claims, std::vector<Contender>& contenders);

  bool any() const { return !shares_.empty(); }
  bool any_active() const;  // in the last second
  // Both count idle shares too, which may have work at any moment.
  std::optional<Duration> shortest_burst_above(Priority priority) const;
  bool any_guaranteed() const;

 private:
  struct Share {
    std::string folder;
    StateReader state;
    size_t account_index;
    std::uint64_t id;
    Terms terms;
    Duration burst;
    bool is_active;
    bool outranks;

    // As last read.
    bool is_read = false;
    std::optional<Contender> contender = std::nullopt;
    bool has_claims = false;
    bool may_run = false;
    bool is_skipped = false;
  };

  std::optional<Share> open(const std::string& folder, Time now, Priority own_priority);
  void keep(Share share);
  void begin_search(Time now);
  void visit(const std::string& folder, Time now, Priority own_priority);
  void read_one(Share& share, Time now, std::vector<Claim>& claims);

  std::string own_folder_;
  std::string uuid_;
  std::vector<Share> shares_;
  std::vector<std::string> unvisited_;  // by the search that is under way, last first
  Time search_began_;
  Duration search_cost_{};
  Time next_search_;
  Time next_reading_of_all_;
  std::unique_ptr<layout::Account> account_ = std::make_unique<layout::Account>();  // the last that was read
};

bool is_out_of_turn(const layout::Account& account, Time now);

// Adds what the share's processes say of their work, but for the one in `own_slot`.
void add_claims(const layout::Account& account, size_t slots, const Terms& terms,
                std::optional<size_t> own_slot, std::vector<Claim>& claims);

}  // namespace aliquot::compute
