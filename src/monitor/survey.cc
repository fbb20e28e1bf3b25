#include "monitor/survey.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "host/presence.h"
#include "host/share_files.h"
#include "monitor/card_reader.h"
#include "monitor/process_names.h"
#include "share/policy.h"
#include "share/state_reader.h"

namespace aliquot::monitor {
namespace {

std::int64_t creation_time(const std::string& folder) {
  struct statx facts {};
  if (statx(AT_FDCWD, folder.c_str(), 0, STATX_BTIME, &facts) == 0 && (facts.stx_mask & STATX_BTIME) != 0)
    return facts.stx_btime.tv_sec;
  struct stat lease {};  // It is written once, unless it is lost.
  return lstat((folder + "/lease").c_str(), &lease) == 0 ? lease.st_mtim.tv_sec : 0;
}

Use limits_on(const GpuStatus& gpu, const Limits& limits) {
  Use use;
  use.index = gpu.index;
  use.uuid = gpu.uuid;
  const std::optional<MemorySize> size = limits.memory.on(gpu.uuid);
  if (size && (size->percent == 0 || gpu.size > 0)) use.quota = to_bytes(size->of(gpu.size));
  use.ceiling = limits.compute.on(gpu.uuid);
  use.guarantee = limits.guarantee.on(gpu.uuid);
  return use;
}

// Fills in the share's processes and its use of each GPU.
void read_state(const StateReader& state, layout::Account& account, ShareStatus& share) {
  std::vector<std::pair<size_t, int>> living;  // slots and PIDs
  for (size_t slot = 0; const int pid : state.pids()) {
    if (pid > 0 && state.is_alive(slot)) {
      living.emplace_back(slot, pid);
      share.pids.push_back(pid);
    }
    ++slot;
  }
  for (Use& use : share.gpus) {
    const std::optional<size_t> index = state.find_account(use.uuid);
    if (!index) continue;
    if (!state.read_account(*index, account)) {
      share.problem = "its state is cut short";
      continue;
    }
    use.tallies = tallies_in(account, Clock::now());
    for (const auto& [slot, pid] : living) {
      const Bytes held = std::clamp<Bytes>(account.usage[slot].held, 0, kMostBytes);
      if (held > 0 || account.usage[slot].has_context != 0) use.processes.push_back({pid, "", "", held});
      use.held += held;
    }
    std::ranges::sort(use.processes, {}, &Process::pid);
  }
}

ShareStatus read_share(const ShareName& name, const std::string& folder, const std::vector<GpuStatus>& gpus,
                       layout::Account& buffer) {
  ShareStatus share;
  share.name = name;
  share.created_at = creation_time(folder);
  Limits limits;
  try {
    limits = read_policy(folder);
  } catch (const std::runtime_error& error) {
    share.problem = error.what();
    limits.kept = is_kept(folder);
  }
  share.priority = limits.priority;
  share.paused = limits.paused;
  share.kept = limits.kept;
  for (const GpuStatus& gpu : gpus) {
    if (!gpu.uuid.empty() && limits.allows(gpu.uuid)) share.gpus.push_back(limits_on(gpu, limits));
  }
  if (const std::optional<StateReader> state = StateReader::open(folder)) {
    read_state(*state, buffer, share);
  } else if (share.problem.empty()) {
    share.problem = "its state is lost or damaged";
  }
  return share;
}

// Leaves those of NVML's processes that are in no share.
void keep_outsiders(GpuStatus& gpu, const std::vector<ShareStatus>& shares) {
  std::set<int> members, users;
  for (const ShareStatus& share : shares) {
    members.insert(share.pids.begin(), share.pids.end());
    for (const Use& use : share.gpus) {
      if (use.index != gpu.index) continue;
      for (const Process& process : use.processes) users.insert(process.pid);
    }
  }
  for (const Process& listed : gpu.outsiders) users.erase(listed.pid);
  // In a container, older drivers list the host's PIDs. Those cannot be told from the shares' own.
  const bool may_be_foreign = !users.empty();
  std::erase_if(gpu.outsiders, [&](const Process& process) {
    return members.contains(process.pid) || (may_be_foreign && !is_process(process.pid));
  });
}

void add_names(Survey& survey, Surveyor::Detail detail) {
  ProcessNames names;
  for (ShareStatus& share : survey.shares) share.owner = names.of_user(share.name.owner);
  if (detail == Surveyor::Detail::kCudaProcesses) return;
  for (GpuStatus& gpu : survey.gpus) {
    for (Process& process : gpu.outsiders) {
      process.user = names.user_of(process.pid);
      process.command = command_of(process.pid);
    }
  }
  for (ShareStatus& share : survey.shares) {
    if (!share.pids.empty()) share.command = command_of(share.pids.front());
  }
}

}  // namespace

Surveyor::Surveyor(Detail detail)
    : detail_(detail), root_(StateFolder::chosen_root()), cards_(std::make_unique<CardReader>()) {}

Surveyor::~Surveyor() = default;

Survey Surveyor::take() {
  cards_->begin();
  std::map<std::string, std::set<int>> environments;
  if (detail_ == Detail::kAllProcesses) environments = shares_in_environments();
  // The GPUs before the shares, since a process joins its share before the driver lists it.
  Survey survey{cards_->finish(), {}};
  const auto buffer = std::make_unique<layout::Account>();
  for (const auto& [name, folder] : list_share_folders(root_)) {
    ShareStatus share = read_share(name, folder, survey.gpus, *buffer);
    std::set<int>& pids = environments[folder];
    pids.insert(share.pids.begin(), share.pids.end());
    share.pids.assign(pids.begin(), pids.end());
    if (share.kept || !pids.empty() || is_leased(folder)) survey.shares.push_back(std::move(share));
  }
  std::ranges::sort(survey.shares, {}, &ShareStatus::name);
  for (GpuStatus& gpu : survey.gpus) keep_outsiders(gpu, survey.shares);
  add_names(survey, detail_);
  return survey;
}

const char* state_of(const ShareStatus& share, const Use& use) {
  constexpr double kNoticeable = 5;  // percent
  if (!share.problem.empty()) return "damaged";
  if (share.paused) return "paused";
  if (use.tallies.throttled_percent < kNoticeable) return use.tallies.busy_percent > 0 ? "busy" : "idle";
  switch (use.tallies.recent_cause) {
    case ThrottleCause::kCeiling:
      return "capped";
    case ThrottleCause::kTurns:
      return "waiting";
    default:
      return "busy";  // It has just been resumed.
  }
}

std::vector<const Use*> uses_to_show(const ShareStatus& share) {
  const auto is_used = [](const Use& use) {
    return use.held > 0 || use.tallies.peak > 0 || use.tallies.refusals > 0 || !use.processes.empty();
  };
  const bool has_used_any = std::ranges::any_of(share.gpus, is_used);
  std::vector<const Use*> uses;
  for (const Use& use : share.gpus) {
    if (!has_used_any || is_used(use)) uses.push_back(&use);
  }
  return uses;
}

}  // namespace aliquot::monitor
