// What every NVML function shares.
#pragma once

#include <nvml.h>

#include <string_view>

#include "machine/call_site.h"
#include "machine/machine.h"

namespace sim::nvml {

inline void require(bool condition, nvmlReturn_t otherwise = NVML_ERROR_INVALID_ARGUMENT) {
  if (!condition) throw otherwise;
}

template <class T>
T& out(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

// Throws NVML_ERROR_UNINITIALIZED outside nvmlInit and nvmlShutdown.
Machine& machine();
// As in driver 580, NVML is locked together with its process.
void wait_while_checkpointed();
int gpu_of(nvmlDevice_t device);
void copy_text(std::string_view text, char* buffer, unsigned size);

// `body` reports failure by throwing the code. Each lambda's type is unique, and so is each `site`.
template <class Body>
nvmlReturn_t call_any_time(const char* function, const Body& body) {
  static CallSite site(function);
  if (const auto injected = site.enter()) return static_cast<nvmlReturn_t>(*injected);
  try {
    body();
    return NVML_SUCCESS;
  } catch (nvmlReturn_t code) {
    return code;
  }
}

template <class Body>
nvmlReturn_t call(const char* function, const Body& body) {
  return call_any_time(function, [&] {
    wait_while_checkpointed();
    body();
  });
}

}  // namespace sim::nvml

// Defines an export whose body is one expression. The header's declaration checks the signature.
#define SIM_NVML(name, parameters, ...)                       \
  extern "C" nvmlReturn_t name parameters {                   \
    return ::sim::nvml::call(__func__, [&] { __VA_ARGS__; }); \
  }
