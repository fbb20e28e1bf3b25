#pragma once

// What a share's limits come to on each card.

#include "host/cards.h"
#include "share/limits.h"

namespace aliquot {

// Those of the cards that the share has.
inline Cards cards_of(const Limits& limits, Cards cards) {
  std::erase_if(cards, [&](const Card& card) { return !limits.allows(card.uuid); });
  return cards;
}

// Nothing where the share has none or does not have the GPU, or for a percentage of an unknown size.
inline std::optional<Bytes> quota_on(const Limits& limits, const Card& card) {
  const std::optional<MemorySize> size =
      limits.allows(card.uuid) ? limits.memory.on(card.uuid) : std::nullopt;
  if (!size || (size->bytes == 0 && !card.memory)) return std::nullopt;
  return to_bytes(size->of(card.memory ? card.memory->total : 0));
}

// Zero where the share has none, or does not have the GPU.
inline double guarantee_on(const Limits& limits, const Card& card) {
  return limits.allows(card.uuid) ? limits.guarantee.on(card.uuid).value_or(0) : 0;
}

}  // namespace aliquot
