#pragma once

// From the limit flags to a share's limits.

#include "cli/cards.h"
#include "cli/state_folder.h"

namespace aliquot {

struct LimitFlags {
  std::vector<std::string> memory;  // each VALUE or GPU=VALUE
  std::vector<std::string> compute;
  std::optional<std::string> gpus;
};

// Throws for a bad value. It needs no driver, so that such an error is the same on every machine.
void check_values(const LimitFlags& flags);

// The GPUs that --gpus picks among those that the caller may use; all of them without the flag.
Cards choose_cards(const LimitFlags& flags, const Cards& all, const Cards& usable,
                   const std::vector<Share>& running);

Limits limits_from(const LimitFlags& flags, const Cards& all, const Cards& chosen);

// Throws if a flag that was given says something else than the share that is being joined.
void check_agreement(const LimitFlags& flags, const Limits& asked, const Share& share, const Cards& all);

void warn_if_overbooked(const Limits& limits, const Cards& chosen, const std::vector<Share>& others);
void warn_if_looser(const Limits& limits, const Cards& chosen, const Share& enclosing);

}  // namespace aliquot
