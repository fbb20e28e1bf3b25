// Settings that change a GPU for every process of the machine.
#include "nvml/entry.h"

namespace sim::nvml {
namespace {

constexpr unsigned kLeastMilliwatts = 200'000;
constexpr unsigned kMostMilliwatts = 700'000;
constexpr unsigned kMemoryMhz = 2619;
constexpr unsigned kGraphicsMhz = 1980;

Settings& settings(nvmlDevice_t device) { return machine().shared().settings[gpu_of(device)]; }

unsigned or_default(unsigned value, unsigned otherwise) { return value != 0 ? value : otherwise; }

void set_power_limit(nvmlDevice_t device, unsigned milliwatts) {
  require(milliwatts >= kLeastMilliwatts && milliwatts <= kMostMilliwatts);
  settings(device).power_limit = milliwatts;
}

void set_clocks(nvmlDevice_t device, unsigned memory, unsigned graphics) {
  require(memory <= kMemoryMhz && graphics <= kGraphicsMhz);
  settings(device).memory_clock = memory;
  settings(device).graphics_clock = graphics;
}

unsigned clock_of(nvmlDevice_t device, nvmlClockType_t type) {
  require(type < NVML_CLOCK_COUNT);
  return type == NVML_CLOCK_MEM ? or_default(settings(device).memory_clock, kMemoryMhz)
                                : or_default(settings(device).graphics_clock, kGraphicsMhz);
}

}  // namespace

SIM_NVML(nvmlDeviceGetPowerManagementLimit, (nvmlDevice_t device, unsigned* limit),
         out(limit) = or_default(settings(device).power_limit, kMostMilliwatts))
SIM_NVML(nvmlDeviceSetPowerManagementLimit, (nvmlDevice_t device, unsigned limit),
         set_power_limit(device, limit))
SIM_NVML(nvmlDeviceGetComputeMode, (nvmlDevice_t device, nvmlComputeMode_t* mode),
         out(mode) = static_cast<nvmlComputeMode_t>(settings(device).compute_mode.load()))
SIM_NVML(nvmlDeviceGetPersistenceMode, (nvmlDevice_t device, nvmlEnableState_t* mode),
         out(mode) = static_cast<nvmlEnableState_t>(settings(device).persistence.load()))
SIM_NVML(nvmlDeviceSetPersistenceMode, (nvmlDevice_t device, nvmlEnableState_t mode),
         settings(device).persistence = mode)
SIM_NVML(nvmlDeviceGetApplicationsClock, (nvmlDevice_t device, nvmlClockType_t type, unsigned* mhz),
         out(mhz) = clock_of(device, type))
SIM_NVML(nvmlDeviceSetApplicationsClocks, (nvmlDevice_t device, unsigned memory, unsigned graphics),
         set_clocks(device, memory, graphics))
SIM_NVML(nvmlDeviceResetApplicationsClocks, (nvmlDevice_t device), set_clocks(device, 0, 0))

extern "C" {

nvmlReturn_t nvmlDeviceSetComputeMode(nvmlDevice_t device, nvmlComputeMode_t mode) {
  return call(__func__, [&] {
    require(mode < NVML_COMPUTEMODE_COUNT);
    settings(device).compute_mode = mode;
  });
}

nvmlReturn_t nvmlDeviceSetPowerManagementLimit_v2(nvmlDevice_t device, nvmlPowerValue_v2_t* value) {
  return call(__func__, [&] {
    require(out(value).version == nvmlPowerValue_v2, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    set_power_limit(device, value->powerValueMw);
  });
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned* least,
                                                          unsigned* most) {
  return call(__func__, [&] {
    gpu_of(device);
    out(least) = kLeastMilliwatts;
    out(most) = kMostMilliwatts;
  });
}

}  // extern "C"
}  // namespace sim::nvml
