#include "cli/commands.h"
#include "cli/job.h"
#include "host/messages.h"
#include "monitor/job_report.h"
#include "share/policy.h"

namespace aliquot {

void run_job(const RunFlags& flags, std::vector<std::string> words) {
  Job job(flags, std::move(words));
  if (!flags.report) job.replace_this_process();

  const auto& [share, cards, has_joined] = job.placement();
  const auto before = monitor::JobRecord::read(share.folder, cards);
  const Ending ending = job.run_as_child();
  try {
    auto record = monitor::JobRecord::read(share.folder, cards);
    record.subtract(before);
    std::fputs(monitor::format_report(record, read_policy(share.folder), ending.took, has_joined).c_str(),
               stderr);
  } catch (const std::runtime_error& error) {
    warn("there is no report: {}", error.what());
  }
  end_like(ending);
}

}  // namespace aliquot
