#include <array>
#include <deque>

#include "base/environment.h"
#include "base/text.h"
#include "cli/cards.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/installation.h"
#include "cli/report.h"
#include "share/quantity.h"

namespace aliquot {
namespace {

struct Tenant {
  const char* label;
  const char* memory;
  int compute;
};

constexpr std::array kTenants{Tenant{"small", "1GiB", 20}, Tenant{"large", "2GiB", 50}};

template <class... Arguments>
void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  std::puts(fmt::format(format, std::forward<Arguments>(arguments)...).c_str());
  std::fflush(stdout);
}

bool has_real_gpu() try {
  return variable(kDriverDirVariable) != simulator_folder() && !Machine().visible_cards().empty();
} catch (const std::runtime_error&) {
  return false;
}

std::vector<std::string> job_under(const std::string& flags, bool simulate) {
  std::vector<std::string> words = split("run " + flags + (simulate ? " --simulate --" : " --"), " ");
  words.insert(words.begin(), own_program());
  words.insert(words.end(), {own_program(), "demo-job"});
  return words;
}

double measure_full_speed(bool simulate) {
  Child job(job_under("", simulate));
  job.write_line("name");
  say("Running on a {} GPU: {}", simulate ? "simulated" : "real", job.read_line());
  job.write_line("work 0.7");
  return std::stod(job.read_line());
}

}  // namespace

void demo(bool simulate) {
  simulate = simulate || !has_real_gpu();
  const double full_speed = measure_full_speed(simulate);

  say("\nTwo processes, each in a share of its own:");
  std::deque<Child> jobs;
  for (const Tenant& tenant : kTenants) {
    const std::string flags = fmt::format("--memory {} --compute {}", tenant.memory, tenant.compute);
    say("  {}  aliquot run {} -- JOB", tenant.label, flags);
    jobs.emplace_back(job_under(flags, simulate));
  }

  say("\nEach takes memory until it is refused:");
  for (size_t index = 0; index < jobs.size(); ++index) {
    jobs[index].write_line("fill");
    const std::vector<std::string> answer = split(jobs[index].read_line(), " ");
    say("  {}  sees a GPU of {}, holds {} MiB with its context, then gets {}", kTenants.at(index).label,
        format_bytes(std::stoull(answer.at(0))), std::stoull(answer.at(1)) / kMiB, answer.at(2));
  }

  say("\nBoth then keep the GPU as busy as they can:");
  for (Child& job : jobs) job.write_line("work 3");
  for (size_t index = 0; index < jobs.size(); ++index) {
    say("  {}  ceiling {}%, measured {:.1f}% of the speed of a job with no ceiling", kTenants.at(index).label,
        kTenants.at(index).compute, 100 * std::stod(jobs[index].read_line()) / full_speed);
  }
}

}  // namespace aliquot
