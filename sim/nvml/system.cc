// Starting NVML, and what it says about the system as a whole.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

#include "base/identity.h"
#include "nvml/entry.h"

namespace sim::nvml {
namespace {

constexpr std::string_view kDriverVersion = "580.0.0";

std::atomic<int> references;

void start() {
  require(Machine::of_this_process() != nullptr, NVML_ERROR_DRIVER_NOT_LOADED);
  ++references;
}

void stop() {
  int seen = references;
  do {
    require(seen > 0, NVML_ERROR_UNINITIALIZED);
  } while (!references.compare_exchange_weak(seen, seen - 1));
}

std::string nvml_version() { return std::to_string(kCudaVersion / 1000) + "." + std::string(kDriverVersion); }

}  // namespace

void wait_while_checkpointed() {
  const Layout& shared = machine().shared();
  for (std::uint32_t index = 0; index < shared.slots_used; ++index) {
    const Slot& slot = shared.slots[index];
    while (slot.stage() != Stage::kRunning && slot.pid == static_cast<std::uint32_t>(getpid()) &&
           machine().is_locked(slot_byte(index))) {
      usleep(1000);
    }
  }
}

Machine& machine() {
  require(references > 0, NVML_ERROR_UNINITIALIZED);
  return *Machine::of_this_process();
}

void copy_text(std::string_view text, char* buffer, unsigned size) {
  require(buffer != nullptr);
  require(text.size() < size, NVML_ERROR_INSUFFICIENT_SIZE);
  *std::copy(text.begin(), text.end(), buffer) = '\0';
}

extern "C" {

nvmlReturn_t nvmlInit() {
  return call_any_time(__func__, [] { start(); });
}

nvmlReturn_t nvmlInit_v2() {
  return call_any_time(__func__, [] { start(); });
}

nvmlReturn_t nvmlInitWithFlags(unsigned /*flags*/) {
  return call_any_time(__func__, [] { start(); });
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) {
  return call_any_time(__func__, [&] { out(version) = kCudaVersion; });
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return call_any_time(__func__, [&] { out(version) = kCudaVersion; });
}

// In no header. The table is empty: only its address means anything.
nvmlReturn_t nvmlInternalGetExportTable(const void** table, const void* id) {
  static const std::array<void*, 64> empty{};
  return call_any_time(__func__, [&] {
    require(id != nullptr);
    out(table) = empty.data();
  });
}

const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
      return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
      return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
      return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    case NVML_ERROR_LIBRARY_NOT_FOUND:
      return "NVML Shared Library Not Found";
    case NVML_ERROR_FUNCTION_NOT_FOUND:
      return "Function Not Found";
    case NVML_ERROR_GPU_IS_LOST:
      return "GPU is lost";
    case NVML_ERROR_ARGUMENT_VERSION_MISMATCH:
      return "Argument version mismatch";
    default:
      return "Unknown Error";
  }
}

}  // extern "C"

SIM_NVML(nvmlShutdown, (), stop())
SIM_NVML(nvmlSystemGetDriverVersion, (char* text, unsigned size), copy_text(kDriverVersion, text, size))
SIM_NVML(nvmlSystemGetNVMLVersion, (char* text, unsigned size), copy_text(nvml_version(), text, size))

}  // namespace sim::nvml
