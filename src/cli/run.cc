#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "base/environment.h"
#include "cli/command_check.h"
#include "cli/commands.h"
#include "cli/installation.h"
#include "cli/job_environment.h"
#include "cli/library_cache.h"
#include "cli/report.h"
#include "cli/request.h"
#include "driver/locate.h"
#include "share/membership.h"
#include "share/policy.h"

namespace aliquot {
namespace {

struct RunFlags {
  LimitFlags limits;
  std::optional<std::string> name;
  bool simulate = false;
  bool bind_cpus = false;
};

struct Placement {
  Share share;
  Cards cards;
};

Cards within(Cards cards, const Share& share) {
  std::erase_if(cards, [&](const Card& card) { return !share.limits.allows(card.uuid); });
  if (cards.empty())
    refuse("the share '{}' has none of the GPUs that you can see", share.folder.filename().string());
  return cards;
}

Cards usable_cards(Cards visible, const std::vector<Share>& enclosing) {
  if (visible.empty())
    refuse("CUDA_VISIBLE_DEVICES='{}' leaves no GPU visible", variable("CUDA_VISIBLE_DEVICES"));
  std::erase_if(visible, [](const Card& card) { return card.is_in_mig_mode; });
  if (visible.empty()) refuse("every visible GPU is in MIG mode, and Aliquot shares whole GPUs only");
  for (const Share& share : enclosing) visible = within(visible, share);
  return visible;
}

// Joins the named share, or creates it.
Placement place(const RunFlags& flags, const std::string& program, const StateFolder& state, const Cards& all,
                const Cards& usable) {
  while (true) {
    if (std::optional<Share> share = flags.name ? state.join(*flags.name) : std::nullopt) {
      const Cards cards = choose_cards(flags.limits, all, within(usable, *share), {});
      check_agreement(flags.limits, limits_from(flags.limits, all, cards), *share, all);
      return {std::move(*share), cards};
    }
    if (flags.name) state.check_not_orphaned(*flags.name);
    std::vector<Share> others = state.running_shares();
    // The new share's memory comes out of these shares' quotas.
    std::erase_if(others,
                  [](const Share& share) { return contains(enclosing_shares(), share.folder.string()); });
    const Cards cards = choose_cards(flags.limits, all, usable, others);
    const Limits limits = limits_from(flags.limits, all, cards);
    if (std::optional<Share> share =
            state.create(flags.name.value_or(generate_share_name(program)), limits)) {
      warn_if_overbooked(limits, cards, others);
      return {std::move(*share), cards};
    }
  }
}

// The job keeps the lock, under a number that shell redirections will not replace.
void pass_on(const File& lock) {
  if (fcntl(lock.descriptor(), F_DUPFD, 200) < 0 && fcntl(lock.descriptor(), F_DUPFD, 10) < 0) {
    throw_errno("cannot pass the share's lease to the job");
  }
}

void prepare(const RunFlags& flags, const std::string& program) {
  if (flags.simulate) setenv(kDriverDirVariable, simulator_folder().c_str(), 1);
  if (const std::string folder = variable(kDriverDirVariable); !folder.empty()) {
    setenv(kDriverDirVariable, std::filesystem::absolute(folder).c_str(), 1);
    driver::use_folder(variable(kDriverDirVariable));
  }
  const StateFolder state;
  if (!variable(kStateDirVariable).empty()) setenv(kStateDirVariable, state.root().c_str(), 1);
  const Machine machine;
  const std::filesystem::path libraries =
      libraries_for_driver(library_folder(), driver::locate(driver::kCudaSoname).value(),
                           driver::locate(driver::kNvmlSoname).value(), state.library_cache());

  std::vector<std::string> folders = enclosing_shares();
  std::vector<Share> enclosing;
  enclosing.reserve(folders.size());
  for (const std::string& folder : folders) enclosing.push_back({folder, read_policy(folder), {}});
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

// The job replaces this process, so its signals, terminal and exit status need no passing on.
int run(const RunFlags& flags, std::vector<std::string> job) {
  if (job.empty())
    refuse("name the job to run, as in: aliquot run --memory 8GiB --compute 30 -- python train.py");
  check_values(flags.limits);
  if (flags.name) check_share_name(*flags.name);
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

}  // namespace

void add_run_command(CLI::App& program, Invocation& invocation) {
  const auto flags = std::make_shared<RunFlags>();
  CLI::App& command =
      *program.add_subcommand("run", "Run a job in a share: aliquot run [OPTIONS] -- COMMAND");
  command
      .add_option("--memory", flags->limits.memory, "Most GPU memory, contexts included: 8GiB, 512m or 25%")
      ->type_name("[GPU=]SIZE")
      ->allow_extra_args(false);
  command
      .add_option("--compute", flags->limits.compute, "Most GPU time, in percent, even when the GPU is idle")
      ->type_name("[GPU=]PERCENT")
      ->allow_extra_args(false);
  command
      .add_option_function<std::string>(
          "--name", [flags](const std::string& name) { flags->name = name; },
          "Name of the share; a second run with that name joins it")
      ->type_name("NAME");
  command
      .add_option_function<std::string>(
          "--gpus", [flags](const std::string& gpus) { flags->limits.gpus = gpus; },
          "nvidia-smi's indexes, UUIDs, or auto for the GPU with most room")
      ->type_name("LIST");
  command.add_flag("--bind-cpus", flags->bind_cpus, "Keep the job to the CPUs nearest its GPUs");
  command.add_flag("--simulate", flags->simulate, "Use the simulated GPUs");
  command.callback([flags, &invocation] { invocation.status = run(*flags, invocation.job); });
}

}  // namespace aliquot
