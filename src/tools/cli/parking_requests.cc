#include "tools/cli/parking_requests.h"

#include "base/messages.h"
#include "base/process.h"
#include "share/pid_locks.h"

namespace aliquot {
namespace {

using parking::StatusFlag;

constexpr Duration kLongestSilence = 10s;
// Far longer than the checkpoint of a full card.
constexpr Duration kLongestStep = 10min;

// How long to wait for a process: kLongestStep while it is parking or waking, and else kLongestSilence.
class AnswerTimeout {
 public:
  bool has_expired(bool is_parking_or_waking) {
    const Time now = Clock::now();
    if (is_parking_or_waking) last_progress_ = now;
    return now >= last_progress_ + kLongestSilence || now >= began_ + kLongestStep;
  }

 private:
  Time began_ = Clock::now();
  Time last_progress_ = began_;
};

}  // namespace

std::unique_ptr<ParkingRequests> ParkingRequests::open(const ShareEditor& editor, const ShareName& name) {
  File state = editor.open_state();
  std::optional<StateReader> reader = StateReader::open(editor.folder());
  if (!state || !reader) return nullptr;
  return std::make_unique<ParkingRequests>(std::move(state), std::move(*reader), editor.folder(),
                                           name.label());
}

ParkingRequests::ParkingRequests(File state, StateReader reader, std::string folder, std::string label)
    : state_(std::move(state)),
      reader_(std::move(reader)),
      folder_(std::move(folder)),
      label_(std::move(label)) {}

int ParkingRequests::pid_in(size_t slot) const { return local_pids(folder_, reader_.pids()).at(slot); }

bool ParkingRequests::holds_memory() const {
  for (size_t slot = 0; slot < reader_.slots(); ++slot) {
    if (reader_.held_by(slot) > 0 && reader_.is_alive(slot)) return true;
  }
  return false;
}

std::vector<int> ParkingRequests::stopped_with_work() const {
  std::vector<int> stopped;
  const std::vector<std::int32_t> pids = local_pids(folder_, reader_.pids());
  for (size_t slot = 0; slot < pids.size(); ++slot) {
    if (!mapped().header.is_working(slot) || !reader_.is_alive(slot)) continue;
    if (const auto status = status_of(proc_folder(pids[slot])); status && status->is_stopped)
      stopped.push_back(pids[slot]);
  }
  return stopped;
}

void ParkingRequests::check_parking_threads() const {
  for (size_t slot = 0; slot < reader_.slots(); ++slot) {
    if (reader_.held_by(slot) == 0 || reader_.has_flag(StatusFlag::kParkable, slot) ||
        !reader_.is_alive(slot))
      continue;
    refuse("process {} of the share '{}' could not start the thread that parks it", pid_in(slot), label_);
  }
}

std::vector<size_t> ParkingRequests::slots_with_flag(StatusFlag flag) const {
  std::vector<size_t> slots;
  for (size_t slot = 0; slot < reader_.slots(); ++slot) {
    if (reader_.has_flag(flag, slot)) slots.push_back(slot);
  }
  return slots;
}

bool ParkingRequests::is_parking_or_waking(size_t slot) const {
  return reader_.has_flag(StatusFlag::kParking, slot) || reader_.has_flag(StatusFlag::kWaking, slot);
}

void ParkingRequests::lock_request_byte() const {
  for (AnswerTimeout timeout; !state_.try_lock_byte(parking::kRequestByte); sleep_for(2ms)) {
    if (timeout.has_expired(any_has_flag(StatusFlag::kParking) || any_has_flag(StatusFlag::kWaking)))
      refuse("another command is parking or waking the share '{}', and seems to be stopped", label_);
  }
}

bool ParkingRequests::wait_for_answer(std::uint32_t request, size_t slot) const {
  const auto has_said = [&](bool yes) {
    return state_.would_block(parking::byte_of_answer(request, slot, yes), File::Lock::kShared);
  };
  for (AnswerTimeout timeout; !has_said(true) && reader_.has_flag(StatusFlag::kParkable, slot);
       sleep_for(1ms)) {
    if (has_said(false)) return false;
    if (timeout.has_expired(is_parking_or_waking(slot)))
      refuse("process {} of the share '{}' does not answer, and seems to be stopped", pid_in(slot), label_);
  }
  return true;
}

void ParkingRequests::ask(parking::Order order) {
  lock_request_byte();
  const auto end_request = [](const File* state) { state->unlock_byte(parking::kRequestByte); };
  const std::unique_ptr<const File, decltype(end_request)> pending(&state_, end_request);
  const std::uint32_t serial = shared().request / parking::kOrders + 1;
  const std::uint32_t request = shared().request =
      serial * parking::kOrders + static_cast<std::uint32_t>(order);
  notify();

  std::vector<size_t> slots = slots_with_flag(StatusFlag::kParkable);
  // A stopped process that is not concerned must not hold the others up.
  std::erase_if(slots, [&](size_t slot) {
    const bool is_parked = is_parking_or_waking(slot) || reader_.has_flag(StatusFlag::kParked, slot);
    return order == parking::Order::kWake ? !is_parked : reader_.held_by(slot) == 0;
  });
  bool have_all_agreed = true;
  for (const size_t slot : slots) have_all_agreed = wait_for_answer(request, slot) && have_all_agreed;
  if (!have_all_agreed) refuse("in the share '{}', {}", label_, parking::refusal_cause_in(shared()));
}

}  // namespace aliquot
