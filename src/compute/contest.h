#pragma once

#include <mutex>

#include "compute/decision.h"
#include "compute/neighbours.h"

namespace aliquot::compute {

// This process's part in taking turns on one GPU. It reads every share's standing, applies the rules of
// turns.h, and writes its own share's. Of nested shares, the outermost takes the turns.
class Contest {
 public:
  Contest(Membership& share, const std::string& uuid);

  bool has_neighbours() const { return has_neighbours_; }
  bool has_active_neighbours() const { return has_active_neighbours_; }
  // Whether no other share, and no other GPU of this one, acts on what this process publishes.
  bool is_alone(Time now) const { return !has_neighbours_ && !share_.state.are_gpus_coupled(now); }
  bool is_concurrent() const { return share_.limits().concurrent; }
  bool is_out_of_turn(Time now) const { return compute::is_out_of_turn(account_, now); }

  // For a launch that would go if it were the share's turn. `has_waited` allows slower bookkeeping.
  Turn ask(Time now, bool has_waited);

  // The sampling thread calls these two in order. The first gives the part of the GPU's time that is ours.
  double look(const std::optional<Claim>& claim, Time now);
  Turn settle(bool has_work, bool has_gaps, Duration busy, Duration idle, Time now);

 private:
  void read_others(Time now, bool needs_all);
  Contender announce_work(Time now);
  Turn rule(Contender& self, Time now);
  const layout::Account* lead_account(Time now) const;
  bool pays_for_gaps(Time now) const;
  Duration run_ahead(const Contender& self) const;
  void save(const Standing& before, const Standing& after);

  Membership& share_;
  std::string uuid_;
  std::uint64_t id_;
  layout::Account& account_;
  layout::Usage& usage_;
  std::atomic<bool> has_neighbours_{};
  std::atomic<bool> has_active_neighbours_{};

  std::mutex mutex_;
  Neighbours neighbours_;
  std::vector<Claim> claims_;
  std::vector<Contender> others_;
  Time refused_at_;
  bool held_turn_ = false;
};

}  // namespace aliquot::compute
