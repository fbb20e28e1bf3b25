#pragma once

// From the limit flags to a share's limits.

#include "cli/commands.h"
#include "host/cards.h"
#include "host/state_folder.h"

namespace aliquot {

bool is_none(const std::string& value);

// Throws for a bad value. It needs no driver, so that such an error is the same on every machine.
void check_values(const LimitFlags& flags);

// Those of the cards that a share with these limits has.
Cards cards_of(const Limits& limits, Cards cards);
// The same, but none is an error.
Cards cards_within(const Share& share, const Cards& cards);
// The visible GPUs that can be shared and that every enclosing share has. None is an error.
Cards usable_cards(Cards visible, const std::vector<Share>& enclosing);

// The GPUs that --gpus picks among those that the caller may use; all of them without the flag.
Cards choose_cards(const LimitFlags& flags, const Cards& all, const Cards& usable,
                   const std::vector<Share>& running);

// Both throw if a guarantee would be above its ceiling. The second keeps what the flags do not name.
Limits limits_from(const LimitFlags& flags, const Cards& all, const Cards& chosen);
Limits changed_by(const LimitFlags& flags, Limits limits, const Cards& all, const Cards& chosen);

// Whether the first gives a share more of anything than the second.
bool is_looser(const Limits& limits, const Limits& than, const Cards& all);
[[noreturn]] void refuse_to_loosen(const ShareName& name);

// Throws if a flag that was given says something else than the share that is being joined.
void check_agreement(const LimitFlags& flags, const Limits& asked, const Share& share, const Cards& all);

void warn_if_overbooked(const Limits& limits, const Cards& chosen, const std::vector<Share>& others);
void warn_if_looser(const Limits& limits, const Cards& chosen, const Share& enclosing);

}  // namespace aliquot
