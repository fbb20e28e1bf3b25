#pragma once

#include <vector>

#include "base/function_ref.h"
#include "share/ledger.h"
#include "share/membership.h"

namespace aliquot::memory {

// What this process is charged on one GPU, in every share that encloses it.
class Charge {
 public:
  // The card's size is asked only for a quota in percent.
  Charge(const Memberships& shares, const std::string& uuid, FunctionRef<Bytes()> card_size);

  // kMostBytes without a quota, and zero on a GPU that is not the share's.
  Bytes quota() const;
  // Negative past the quota.
  Bytes left() const;

  // Of all the shares or of none.
  bool try_add(Bytes size);
  // Takes either sign, and ignores the quota.
  void adjust(Bytes change);

  void forget_the_dead();
  void set_has_context(bool has_context);

 private:
  std::vector<Ledger> ledgers_;
  std::vector<layout::Usage*> usages_;
};

}  // namespace aliquot::memory
