// The commands that stop a share and bring it back: pause, park and resume.

#include "base/messages.h"
#include "tools/cli/commands.h"
#include "tools/cli/parking_requests.h"
#include "tools/launch/request.h"

namespace aliquot {
namespace {

using parking::Order;
using parking::StatusFlag;

ShareName name_to_stop(const std::string& share) {
  return ShareName::parse(share, "NAME", ShareName::Automatic::kAllowed);
}

// Pauses or resumes the share, unless `paused` is empty, and notifies its processes. Returns null if the
// share's state is lost or damaged.
std::unique_ptr<ParkingRequests> change_pause(const ShareName& name, std::optional<bool> paused) {
  const StateFolder state;
  state.collect();
  const ShareEditor editor(state, name);
  Limits limits = editor.read();
  if (paused && limits.paused != *paused) {
    if (!*paused && editor.binds_caller()) refuse_to_loosen(name);
    limits.paused = *paused;
    editor.write(limits);
  }
  std::unique_ptr<ParkingRequests> requests = ParkingRequests::open(editor, name);
  if (requests && paused) requests->notify();
  return requests;
}

}  // namespace

void pause_share(const std::string& share) {
  const std::unique_ptr<ParkingRequests> requests = change_pause(name_to_stop(share), true);
  for (const int pid : requests ? requests->stopped_with_work() : std::vector<int>())
    warn("process {0} is stopped, so the work that it has queued runs on until: kill -CONT {0}", pid);
}

void park_share(const std::string& share) {
  const ShareName name = name_to_stop(share);
  const std::unique_ptr<ParkingRequests> requests = change_pause(name, std::nullopt);
  if (!requests) refuse("the state of the share '{}' is lost or damaged", name.label());
  if (!requests->holds_memory()) return warn("the share '{}' holds no GPU memory to park", name.label());
  requests->check_parking_threads();
  requests->ask(Order::kCheck);
  requests->ask(Order::kPark);
  if (requests->any_has_flag(StatusFlag::kWaking) || requests->any_has_flag(StatusFlag::kLacksRoom) ||
      (!requests->any_has_flag(StatusFlag::kParked) && requests->holds_memory())) {
    warn("the share '{0}' is in use, so its next call wakes it; to keep it parked, first: aliquot pause {0}",
         name.label());
  }
}

void resume_share(const std::string& share) {
  const ShareName name = name_to_stop(share);
  const Duration timeout = parking::wake_timeout();
  const std::unique_ptr<ParkingRequests> requests = change_pause(name, false);
  // A process sets kParked before it clears kParking, so reading in this order always sees one of them.
  if (!requests ||
      !(requests->any_has_flag(StatusFlag::kParking) || requests->any_has_flag(StatusFlag::kParked)))
    return;
  const Time began = Clock::now();
  bool has_warned = false;
  for (requests->ask(Order::kWake); requests->any_has_flag(StatusFlag::kLacksRoom);
       requests->ask(Order::kWake)) {
    if (Clock::now() > began + timeout) {
      refuse(
          "the share '{}' found no room on the GPU within {}; it stays parked, and its next call tries again",
          name.label(), format_duration(timeout));
    }
    if (Clock::now() > began + 5s && !std::exchange(has_warned, true))
      warn("the share '{}' waits for room on the GPU, for up to {}", name.label(), format_duration(timeout));
    sleep_for(20ms);
  }
}

const CommandRegistration kParkCommands(55, [](CommandLine& line) {
  line.add_share_command("pause", "Stop a share's GPU work",
                         attempt_to("pause", [&] { pause_share(line.share); }));
  line.add_share_command("park", "Move a share's GPU memory to the host until its next call",
                         attempt_to("park", [&] { park_share(line.share); }));
  line.add_share_command("resume", "Let a paused or parked share work again",
                         attempt_to("resume", [&] { resume_share(line.share); }));
});

}  // namespace aliquot
