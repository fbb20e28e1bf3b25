#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "base/environment.h"
#include "cli/command_check.h"
#include "cli/commands.h"
#include "cli/guarantees.h"
#include "cli/installation.h"
#include "cli/job_environment.h"
#include "cli/library_cache.h"
#include "cli/presence.h"
#include "cli/report.h"
#include "cli/request.h"
#include "driver/locate.h"
#include "share/membership.h"
#include "share/policy.h"

namespace aliquot {
namespace {

struct Placement {
  Share share;
  Cards cards;
};

bool asks_for_turns(const Limits& limits, const Cards& cards) {
  return limits.priority != Priority::kNormal ||
         std::ranges::any_of(cards, [&](const Card& card) { return guarantee_on(limits, card) > 0; });
}

std::optional<Placement> join_share(const ShareName& name, const LimitFlags& flags, const StateFolder& state,
                                    const Cards& all, const Cards& usable) {
  const bool was_leased = is_leased(name.folder_in(state.root()));
  std::optional<Share> share = state.join(name);
  if (!share) return std::nullopt;
  const Cards cards = choose_cards(flags, all, cards_within(*share, usable), {});
  check_agreement(flags, limits_from(flags, all, cards), *share, all);
  if (!was_leased && !share->limits.kept) {
    // It may have looked ended, and its guarantee have gone to others.
    const GuaranteeClaim still_fits(state, name, share->limits, all);
  }
  if (share->limits.paused)
    warn("the share '{0}' is paused, so GPU work waits for: aliquot resume {0}", name.label());
  const std::vector<std::string> enclosing = enclosing_shares();
  if (!enclosing.empty() && enclosing.front() != share->folder && asks_for_turns(share->limits, cards)) {
    warn(
        "only a job's outermost share takes turns, so the guarantee and priority of '{}' do not apply inside "
        "'{}'",
        name.label(), name_of(enclosing.front()));
  }
  return Placement{std::move(*share), cards};
}

std::optional<Placement> start_share(const ShareName& name, const LimitFlags& flags, const StateFolder& state,
                                     const Cards& all, const Cards& usable) {
  const std::vector<std::string> enclosing = enclosing_shares();
  std::vector<Share> others = state.live_shares();
  // The new share's memory comes out of these shares' quotas.
  std::erase_if(others, [&](const Share& share) { return contains(enclosing, share.folder.string()); });
  const Cards cards = choose_cards(flags, all, usable, others);
  const Limits limits = limits_from(flags, all, cards);
  if (!enclosing.empty() && asks_for_turns(limits, cards)) {
    refuse("only a job's outermost share takes turns, so --guarantee and --priority cannot apply inside '{}'",
           name_of(enclosing.front()));
  }
  const GuaranteeClaim claim(state, name, limits, cards);
  std::optional<Share> share = state.create(name, limits);
  if (!share) return std::nullopt;
  warn_if_overbooked(limits, cards, others);
  return Placement{std::move(*share), cards};
}

// Joins the named share, or creates it.
Placement place(const RunFlags& flags, const std::string& program, const StateFolder& state, const Cards& all,
                const Cards& usable) {
  while (true) {
    const ShareName name = flags.name ? ShareName::parse(*flags.name) : ShareName::generate(program);
    if (flags.name) {
      if (auto joined = join_share(name, flags.limits, state, all, usable)) return std::move(*joined);
      state.check_not_orphaned(name);
    }
    if (auto started = start_share(name, flags.limits, state, all, usable)) return std::move(*started);
  }
}

// The job keeps the lock, under a number that shell redirections will not replace.
void pass_on(const File& lock) {
  if (fcntl(lock.descriptor(), F_DUPFD, 200) < 0 && fcntl(lock.descriptor(), F_DUPFD, 10) < 0) {
    throw_errno("cannot pass the share's lease to the job");
  }
}

void prepare(const RunFlags& flags, const std::string& program) {
  choose_driver(flags.simulate);
  const StateFolder state;
  if (!variable(kStateDirVariable).empty()) setenv(kStateDirVariable, state.root().c_str(), 1);
  const Machine machine;
  const std::filesystem::path libraries =
      libraries_for_driver(library_folder(), driver::locate(driver::kCudaSoname).value(),
                           driver::locate(driver::kNvmlSoname).value(), state.library_cache());

  std::vector<std::string> folders = enclosing_shares();
  std::vector<Share> enclosing;
  enclosing.reserve(folders.size());
  for (const std::string& folder : folders) {
    const ShareName name = ShareName::of_folder(folder).value_or(ShareName{geteuid(), name_of(folder)});
    enclosing.push_back({name, folder, read_policy(folder), {}});
  }
  const Cards visible = machine.visible_cards();
  state.collect();
  const auto [share, cards] = place(flags, program, state, machine.cards(), usable_cards(visible, enclosing));
  for (const Share& outer : enclosing) warn_if_looser(share.limits, cards, outer);

  if (!contains(folders, share.folder.string())) folders.push_back(share.folder);
  enter_shares(folders, libraries);
  if (uuids_of(cards) != uuids_of(visible))
    setenv("CUDA_VISIBLE_DEVICES", join(uuids_of(cards), ",").c_str(), 1);
  if (flags.bind_cpus) bind_cpus_to(cards);
  pass_on(share.lease);
  pass_on(state.guard_from_cleaner());
}

}  // namespace

// The job replaces this process, so its signals, terminal and exit status need no passing on.
int run_job(const RunFlags& flags, std::vector<std::string> job) {
  if (job.empty())
    refuse("name the job to run, as in: aliquot run --memory 8GiB --compute 30 -- python train.py");
  check_values(flags.limits);
  if (flags.name) ShareName::parse(*flags.name, "--name");
  const CheckedCommand command = check_command(job);

  errno = ENOENT;
  if (!command.program.empty()) {
    prepare(flags, job.front());
    if (command.warning) warn("{}", *command.warning);
    std::vector<char*> words;
    words.reserve(job.size() + 1);
    for (std::string& word : job) words.push_back(word.data());
    words.push_back(nullptr);
    execvp(words.front(), words.data());
  }
  const int cause = errno;
  std::fprintf(stderr, "aliquot: cannot run %s: %s\n", job.front().c_str(), std::strerror(cause));
  return cause == ENOENT ? 127 : 126;
}

}  // namespace aliquot
