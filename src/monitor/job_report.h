#pragma once

// What `run --report` says when the job has ended.

#include "host/cards.h"
#include "share/limits.h"
#include "share/tallies.h"

namespace aliquot::monitor {

// What a share did on one GPU while the job ran.
struct JobUse {
  Card card;
  Tallies tallies;
};

// All zero for a GPU that the share has not used. Throws if its state cannot be read.
std::vector<JobUse> read_uses(const std::string& share_folder, const Cards& cards);

// Leaves what was counted since `before`. The peak and the busiest moment stay those of the share's life.
void subtract(std::vector<JobUse>& uses, const std::vector<JobUse>& before);

// `is_shared` says that the share was there before the job.
std::string format_report(const std::vector<JobUse>& uses, const Limits& limits, Duration took,
                          bool is_shared);

}  // namespace aliquot::monitor
