#include "memory/charge.h"

namespace aliquot::memory {

Charge::Charge(const Memberships& shares, const std::string& uuid, FunctionRef<Bytes()> card_size) {
  for (const auto& share : shares) {
    const std::optional<MemorySize> size = share->limits.memory.on(uuid);
    layout::Account& account = share->state.account_for(uuid);
    const Bytes quota = size ? to_bytes(size->of(size->percent > 0 ? card_size() : 0)) : kMostBytes;
    ledgers_.emplace_back(share->state, account, share->slot, share->limits.allows(uuid) ? quota : 0);
    usages_.push_back(&account.usage[share->slot]);
  }
  forget_the_dead();
}

Bytes Charge::quota() const {
  Bytes least = kMostBytes;
  for (const Ledger& ledger : ledgers_) least = std::min(least, ledger.quota());
  return least;
}

Bytes Charge::left() const {
  Bytes least = kMostBytes;
  for (const Ledger& ledger : ledgers_) least = std::min(least, ledger.quota() - ledger.total());
  return least;
}

bool Charge::try_add(Bytes size) {
  for (size_t index = 0; index < ledgers_.size(); ++index) {
    if (ledgers_[index].try_add(size)) continue;
    while (index > 0) ledgers_[--index].subtract(size);
    return false;
  }
  return true;
}

void Charge::adjust(Bytes change) {
  for (Ledger& ledger : ledgers_) {
    if (change > 0) ledger.add(change);
    if (change < 0) ledger.subtract(-change);
  }
}

void Charge::forget_the_dead() {
  for (Ledger& ledger : ledgers_) ledger.forget_the_dead();
}

void Charge::set_has_context(bool has_context) {
  for (layout::Usage* usage : usages_) usage->has_context = has_context ? 1 : 0;
}

}  // namespace aliquot::memory
