#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/compute/activity.h"
#include "runtime/compute/neighbours.h"
#include "scheduler/share_snapshot.h"
#include "share/membership.h"

namespace aliquot::compute {

// Wakes the processes of a share that wait for a GPU. Null stands for this process's outermost share.
using Notify = std::function<void(const Neighbours::Share*)>;

// Schedules this process on one GPU. It publishes whether the process has work, reads what other shares
// publish, and runs the scheduler once for each level of nesting. Then it takes or gives up the turn, and
// notifies the shares whose processes have not yet acted on the result.
class SchedulerClient {
 public:
  SchedulerClient(const Memberships& shares, std::string uuid, Notify notify);

  struct Demand {
    bool is_runnable;
    bool is_light;
    double weight;
  };

  struct Decision {
    bool may_run = true;
    Time until = Time::max();  // when to ask again at the latest
  };

  void search_unless_within(Duration age, Time now);
  Time searched_at() const;
  Decision decide(const Demand& demand, Time now);

  // Corrects the charges: a late pause used part of the next share's turn, and a late resume lost part of
  // this share's.
  void note_late_switch(bool was_resume, Duration late_by, Time now);

  // These three describe the last decision.
  Contention contention() const { return contention_; }
  bool is_contended(Time now) const { return now < contended_until_; }
  // Whether a share of higher priority uses the GPU, even if it is idle now.
  bool can_be_outranked() const { return can_be_outranked_; }

  // Both publish whether this process has work on the GPU. share_sample() also returns the fraction of the
  // sampled time to charge to this process.
  void show_busy(bool is_busy);
  double share_sample(bool is_busy, double weight, bool has_ceiling, Time now);
  // Whether another process of the share had work too, when this one last had.
  bool had_busy_sibling() const { return had_busy_sibling_; }

  // The last holder's work runs on until it has been paused, and this process's work waits for that. Returns
  // how much more of that time the last holder has been charged since the previous call.
  Duration take_hand_over_time(Time now);

 private:
  struct Own {
    Membership& share;
    layout::Account& account;
    layout::Usage& usage;
    std::uint64_t id;
    std::uint64_t group;
    std::uint32_t parent;
    Duration service{};

    AccountSnapshot read(Time now) const { return {account, share.state.slots_used(), now}; }
  };

  // The candidates at one level of nesting. The first is this process's own.
  struct RunQueue {
    std::vector<scheduler::Candidate> candidates;
    std::vector<bool> is_running;
    std::vector<const Neighbours::Share*> shares;
    Time charged_at;  // As read from the state of this process's share.

    void add(const scheduler::ShareSnapshot& snapshot, const Neighbours::Share* share);
  };

  void publish(const Demand& demand, Time now);
  void set_flag(std::uint8_t flag, bool is_set);
  void begin_hand_over(const RunQueue& queue, const scheduler::Plan& plan, Time now);
  RunQueue read_level(size_t level, Time now);
  scheduler::Plan plan_and_charge(size_t level, RunQueue& queue, Time now);
  bool decide_level(size_t level, bool may_take_turn, Decision& decision, Time now);
  void note_contention(const RunQueue& queue, bool is_outermost, Time now);
  void follow_first_gpu(Time now);
  void publish_gang_state(layout::Gang state);

  std::string uuid_;
  Notify notify_;
  std::vector<Own> own_;
  std::vector<std::unique_ptr<Neighbours>> neighbours_;  // for each state folder

  std::uint8_t flags_ = 0;
  bool is_runnable_ = false;
  bool is_running_ = false;
  bool had_busy_sibling_ = false;
  Time runnable_since_;
  Contention contention_ = Contention::kNone;
  Time contended_until_;
  bool can_be_outranked_ = false;
  std::vector<std::uint64_t> co_running_;                 // the ids of the other outermost shares that run
  std::vector<const Neighbours::Share*> lagging_shares_;  // those that have not acted on the plan yet
  std::vector<std::uint64_t> last_holders_;  // the outermost shares that still ran when this process began to
  Time hand_over_counted_to_;
  Time hand_over_ends_;
  Time lagging_since_;
  Time next_notify_;
};

}  // namespace aliquot::compute
