#pragma once

#include "compute/contest.h"
#include "compute/lane.h"
#include "compute/seat.h"
#include "compute/video.h"

namespace aliquot::compute {

// How long this thread's launches have been held in all, for whatever cause.
Duration time_held_in_this_thread();

// Measures this process's time on one GPU, and holds its launches to its ceiling and its turns there.
class Pacer {
 public:
  Pacer(const Memberships& shares, CUdevice device, const std::string& uuid);

  CUdevice device() const { return device_; }

  // Whether anything depends on the measurement but the utilisation figure.
  bool is_constrained() const;

  // The caller keeps two threads from assigning lanes at once.
  Lane& lane_for(Lane::Key key);
  Lane* lanes() const { return lanes_; }

  // Returns when a launch may go, or when `exiting` is set.
  void admit(Lane& lane, bool is_mid_round, const std::atomic<bool>& exiting) {
    if (tally_.queued() >= room_.load(std::memory_order_relaxed)) wait(lane, is_mid_round, exiting);
    for (Seat& seat : seats_) seat.count_launch();
  }

  TailRule tail_rule() const {
    return {mark_all_from_.load(std::memory_order_relaxed), burst_gap_.load(std::memory_order_relaxed)};
  }

  // For launches that return only when they have run.
  void begin_blocking_launch();
  void end_blocking_launch() { --blocking_launches_; }

  // For a launch whose event could not be recorded: it must not read as idle.
  void assume_busy();

  // The sampling thread's side.
  bool has_work() const;
  std::int64_t submitted() const { return tally_.submitted; }
  bool is_in_debt(Time now) { return tightest_seat(now).balance(now) < Duration{}; }
  Duration wanted_interval() const;
  // How much later than usual the next sample may come.
  Duration allowed_delay() const { return allowed_delay_; }
  void start_sampling(Time from);
  void expect_sample(Time at, Duration delay);
  void sample();
  void stop_sampling();

 private:
  // A launch's sleep between two looks. It has no cause if the launch only waits for room in the queue.
  struct Wait {
    Time since;
    std::optional<ThrottleCause> cause;
  };

  void wait(Lane& lane, bool is_mid_round, const std::atomic<bool>& exiting);
  Situation observe(Lane& lane);
  void count_wait(const Wait& wait, const Situation& situation);
  Seat& tightest_seat(Time now);
  std::int64_t room_at(Time now, const Turn& turn);
  bool follow_policies();
  bool note_launches(double fullness);
  std::optional<Time> poll_running_since();
  std::optional<Claim> claim_for(const Meter::Sample& sample, float weight, Duration interval);

  CUdevice device_;
  std::deque<Seat> seats_;
  Tally tally_;
  std::atomic<Lane*> lanes_{};
  std::atomic<std::int64_t> room_{};  // launches below this many queued go without a closer look
  std::atomic<Duration> launch_cost_;
  std::atomic<Time> mark_all_from_{};
  std::atomic<Duration> burst_gap_{};
  std::atomic<bool> was_held_{};  // by the bound on its queue, since the last sample
  std::atomic<Time> grace_until_{};
  std::atomic<Time> assumed_busy_until_{};
  std::atomic<int> blocking_launches_{};
  std::atomic<Time> blocking_since_{};

  std::mutex habits_mutex_;
  Habits habits_;

  Meter meter_;
  Contest contest_;
  VideoUse video_;
  bool uses_video_ = false;
  Duration allowed_delay_{};
  Duration delay_{};  // of the coming sample
  std::int64_t launches_at_last_sample_ = 0;
  std::int64_t finished_at_last_sample_ = 0;
  int samples_with_launches_ = 0;  // in a row
};

}  // namespace aliquot::compute
