#pragma once

// Where a stub leads: to a function that stands in for one whose signature it does not know.

#include <utility>

#include "shim/exports.h"
#include "shim/passage.h"

namespace aliquot::shim {

// The address of Forwarder<...>::call, with whatever may be an argument: as many as both architectures pass
// in registers, and at least 16 more integers' worth of the stack. So it stands in for any signature that
// returns a word or less.
template <template <class...> class Forwarder>
void* for_any_signature() {
  return []<size_t... floats, size_t... integers>(std::index_sequence<floats...>,
                                                  std::index_sequence<integers...>) {
    return reinterpret_cast<void*>(Forwarder<decltype(double{floats})..., decltype(long{integers})...>::call);
  }
  (std::make_index_sequence<8>(), std::make_index_sequence<24>());
}

}  // namespace aliquot::shim
