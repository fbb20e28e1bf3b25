#include "mps/service.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/installation.h"
#include "host/messages.h"
#include "host/presence.h"
#include "mps/daemon.h"
#include "share/policy.h"

namespace aliquot::mps {
namespace {

constexpr Duration kLookEvery = 250ms;
// A daemon that is stopping waits for its clients.
constexpr Duration kLongestWaitForLock = 20s;

File open_lock(const std::filesystem::path& path) { return File::open(path, O_RDWR | O_CREAT, 0600); }

// Closed if it could not be had in time.
File take_users_lock(const std::filesystem::path& user_folder) {
  File lock = open_lock(user_folder / ".mps.lock");
  for (const Time end = Clock::now() + kLongestWaitForLock; Clock::now() < end; sleep_for(5ms)) {
    if (lock.try_lock_byte(0)) return lock;
  }
  return {};
}

bool has_any_of(const Limits& limits, const std::vector<std::string>& gpus) {
  return std::ranges::any_of(gpus, [&](const std::string& uuid) { return limits.allows(uuid); });
}

std::optional<unsigned> owner_if_server(unsigned pid) {
  const File name = File::try_open(fmt::format("/proc/{}/comm", pid), O_RDONLY);
  const std::optional<FileFacts> facts = facts_of(name.descriptor());
  if (!facts || !name.read_up_to(64).starts_with("nvidia-cuda-mps")) return std::nullopt;
  return facts->owner;
}

void check_no_other_users(const StateFolder& state, const Cards& cards) {
  for (const Card& card : cards) {
    const auto refuse_for = [&](unsigned owner, const std::string& what) {
      refuse(
          "--concurrent: MPS serves one user, and on GPU {} it belongs to {} ({}); leave the flag out to "
          "take "
          "turns, or choose another GPU",
          card.index, user_name(owner), what);
    };
    for (const Share& share : state.live_shares()) {
      if (share.limits.concurrent && !share.name.is_own() && share.limits.allows(card.uuid) &&
          has_processes(share.folder)) {
        refuse_for(share.name.owner, "the share " + share.name.label());
      }
    }
    for (const auto& process : driver::list_processes(card.handle, driver::ProcessKind::kCompute)
                                   .value_or(std::vector<driver::ListedProcess>{})) {
      if (const auto owner = owner_if_server(process.pid); owner && *owner != geteuid())
        refuse_for(*owner, fmt::format("PID {}", process.pid));
    }
  }
}

// As a grandchild, so that the job never meets it among its children.
void start_keeper(const Daemon& daemon) {
  if (open_lock(daemon.folder() / "keeper").would_block(0, File::Lock::kShared)) return;
  const File nothing = File::open("/dev/null", O_RDWR);
  const std::filesystem::path program = own_program();
  const pid_t child = fork();
  if (child < 0) throw_errno("cannot start the keeper of MPS");
  if (child == 0) {
    if (fork() == 0) {
      detach(nothing, nothing);
      execl(program.c_str(), "aliquot", kKeeperCommand, daemon.folder().c_str(), nullptr);
    }
    _exit(0);
  }
  waitpid(child, nullptr, 0);
}

bool is_needed(const Daemon& daemon) {
  std::vector<std::string> served;
  for (const std::string& share : list_folder(daemon.folder().parent_path())) {
    try {
      if (const Limits limits = read_policy(share); !limits.concurrent || !has_any_of(limits, daemon.gpus()))
        continue;
    } catch (const std::runtime_error&) {
      // With its policy lost, it may still have clients.
    }
    if (is_leased(share) || has_cuda_processes(share)) return true;
    served.push_back(share);
  }
  const auto in_use = shares_in_environments();
  return std::ranges::any_of(served, [&](const std::string& share) { return in_use.contains(share); });
}

}  // namespace

void enter(const StateFolder& state, const Cards& cards, const Cards& usable) {
  control_program();
  check_no_other_users(state, cards);
  const File lock = take_users_lock(state.own_folder());
  if (!lock) refuse("--concurrent: another of your commands has been starting or stopping MPS for too long");

  const std::vector<Daemon> daemons = Daemon::all_in(state.own_folder());
  const auto found = std::ranges::find_if(daemons, [&](const Daemon& each) {
    return std::ranges::all_of(cards, [&](const Card& card) { return contains(each.gpus(), card.uuid); });
  });
  const Daemon daemon =
      found != daemons.end() ? *found : Daemon::create(state.own_folder(), uuids_of(usable));
  // Keepers first, so that no daemon is left running if this process is killed. Others may have lost theirs.
  start_keeper(daemon);
  for (const Daemon& other : daemons) {
    if (other.folder() != daemon.folder()) start_keeper(other);
  }
  if (!daemon.is_running()) daemon.start();
  setenv(kPipeVariable, daemon.folder().c_str(), 1);
}

void keep(const std::filesystem::path& folder) {
  const Daemon daemon(folder);
  const File office = open_lock(folder / "keeper");
  if (!office.try_lock_byte(0)) return;
  while (true) {
    sleep_for(kLookEvery);
    // Without its folder, a daemon can be neither used nor told to stop.
    if (!std::filesystem::exists(folder)) return;
    if (is_needed(daemon)) continue;
    if (const File lock = take_users_lock(folder.parent_path()); lock && !is_needed(daemon))
      return daemon.stop();
  }
}

}  // namespace aliquot::mps
