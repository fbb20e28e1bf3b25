#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/function_ref.h"
#include "base/kept_lock.h"
#include "share/parking.h"

namespace aliquot {

using HeldByte = std::unique_ptr<KeptLock>;

// The state file of a share that this process is in, mapped.
class SharedState {
 public:
  static std::string path_in(const std::string& share_folder) { return share_folder + "/state"; }
  static void create(const std::string& share_folder, bool is_kept);

  explicit SharedState(const std::string& share_folder);

  // Makes this process a member until it ends, or this object does.
  size_t take_slot();

  // Whether the file has been overwritten since take_slot(), which makes its counts meaningless. Another
  // valid PID in the slot is no proof: a new process may have taken a slot whose lock this process lost.
  bool is_overwritten(size_t own_slot) const {
    constexpr int kHighestPid = 1 << 22;
    const int pid = pid_of(own_slot);
    if (pid == own_pid_) return false;
    return pid <= 0 || pid > kHighestPid || !std::ranges::equal(state().header.version, layout::kVersion);
  }

  // Whether the program has closed the descriptor that locks its slot, so that other processes see it as
  // dead. That happens only on overlayfs, where this check costs as much as a small allocation.
  bool has_lost_slot() const { return slot_lock_ && slot_lock_->is_lost(); }

  size_t slots_used() const;
  bool is_alive(size_t slot) const {
    return file_.unchecked().would_block(static_cast<off_t>(slot), File::Lock::kShared);
  }
  void clear_if_dead(size_t slot) const;
  int pid_of(size_t slot) const { return state().pids[slot]; }

  // Opens an account for the GPU if the share has none yet.
  layout::Account& account_for(const std::string& uuid);
  const layout::Account* find_account(const std::string& uuid) const;
  std::vector<layout::Account*> accounts() const;

  // The first account that passes the test, in an order of GPUs that is the same for all shares.
  const layout::Account* first_account_where(FunctionRef<bool(const layout::Account&)> test) const;

  // Null if the table is full. The entry is the slot's until its process ends.
  layout::Residency* add_residency(size_t slot) const;
  void add_memory_wait(const std::string& uuid, Duration wait);

  layout::Parking& parking() const { return state().parking; }
  bool has_flag(parking::StatusFlag flag, size_t slot) const {
    return parking::has_flag(file_.unchecked(), flag, slot);
  }
  // On failure these return null or false. They reopen the file, since the program may have closed it.
  HeldByte try_hold_byte(off_t offset) const;
  bool is_held(off_t offset) const;

  layout::SchedulerFutex& scheduler_futex() const { return state().header.scheduler_futex; }

  Time progress_at(Time now) const {
    const Time at = state().header.progress_at;
    return at > Time{} && at < now + 1s ? at : Time{};  // Anything else is garbage.
  }
  void note_progress(Time now) const { state().header.progress_at = now; }

  // A cheaper test than are_launches_held(), since it does not read the clock.
  bool may_be_draining() const { return state().header.held_until.load() != Time{}; }
  bool are_launches_held(Time now) const {
    const Time until = state().header.held_until;
    return now < until && until < now + 1s;
  }
  void hold_launches_until(Time until) const { state().header.held_until = until; }
  bool is_working(size_t slot) const { return state().header.is_working(slot); }
  bool has_unfinished_work() const;
  void set_working(size_t slot, bool is_working) const;

 private:
  layout::State& state() const { return *static_cast<layout::State*>(mapping_.address()); }
  File reopen() const;
  void clear(size_t slot) const;
  void forget_earlier_boot() const;

  std::string path_;
  KeptFile file_;
  Mapping mapping_;
  FileFacts identity_;
  std::optional<KeptLock> slot_lock_;
  int own_pid_ = 0;
};

}  // namespace aliquot
