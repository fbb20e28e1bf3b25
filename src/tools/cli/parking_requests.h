#pragma once

#include "share/parking.h"
#include "share/state_reader.h"
#include "tools/share_editor.h"

namespace aliquot {

// Asks a share's processes to park or wake. Each process does so by itself, so the command may be
// killed at any time.
class ParkingRequests {
 public:
  // Null if the share's state is lost or damaged. The result does not hold the share's edit lock.
  static std::unique_ptr<ParkingRequests> open(const ShareEditor& editor, const ShareName& name);
  ParkingRequests(File state, StateReader reader, std::string folder, std::string label);

  // For a change of policy that concerns parking.
  void notify() { futex::notify(shared().futex_word); }

  bool holds_memory() const;
  bool any_has_flag(parking::StatusFlag flag) const { return parking::any_has_flag(state_, flag); }
  // The PIDs of the stopped processes that may have work on the GPU.
  std::vector<int> stopped_with_work() const;
  // Throws if a process that holds GPU memory has no parking thread.
  void check_parking_threads() const;

  // Returns when all processes have answered. Throws, with the cause, if one refuses or does not answer.
  void ask(parking::Order order);

 private:
  layout::State& mapped() const { return *static_cast<layout::State*>(mapping_.address()); }
  layout::Parking& shared() const { return mapped().parking; }
  bool is_parking_or_waking(size_t slot) const;
  std::vector<size_t> slots_with_flag(parking::StatusFlag flag) const;
  void lock_request_byte() const;
  // False for a refusal.
  bool wait_for_answer(std::uint32_t request, size_t slot) const;
  int pid_in(size_t slot) const;

  File state_;
  Mapping mapping_{state_, sizeof(layout::State)};
  StateReader reader_;
  std::string folder_;
  std::string label_;
};

}  // namespace aliquot
