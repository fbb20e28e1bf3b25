#pragma once

// Between the generated stubs and the code of each library. A stub jumps through its entry of a table of
// addresses, and at its first call asks aliquot_resolve() to fill that in.

#include <atomic>
#include <span>

namespace aliquot::shim {

struct Hook {
  const char* name;
  void* address;
};

// Generated.
std::span<const Hook> hooks();
std::span<const char* const> declared_names();
const char* name_of_stub(unsigned index);
std::atomic<void*>& target_of_stub(unsigned index);

// Each library says where a function without a hook goes.
void* route(const char* name);

}  // namespace aliquot::shim

extern "C" void* aliquot_resolve(unsigned index);
