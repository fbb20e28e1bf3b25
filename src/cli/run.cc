#include "cli/commands.h"
#include "cli/job.h"

namespace aliquot {

void run_job(const RunFlags& flags, std::vector<std::string> words) {
  Job(flags, std::move(words)).replace_this_process();
}

}  // namespace aliquot
