// Critical errors, which a test raises by writing an Xid into a file.
#include <chrono>
#include <cstdio>
#include <map>
#include <thread>
#include <vector>

#include "base/knobs.h"
#include "nvml/entry.h"

struct nvmlEventSet_st {
  struct Watch {
    nvmlDevice_t device;
    std::size_t delivered;
  };
  std::map<int, Watch> gpus;
};

namespace sim::nvml {
namespace {

std::vector<unsigned> xids_of(int gpu) {
  std::vector<unsigned> xids;
  const std::string path = machine().folder() + "/.simulated-xids-" + std::to_string(gpu);
  std::FILE* file = knobs().gpu_faults ? std::fopen(path.c_str(), "re") : nullptr;
  if (file == nullptr) return xids;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
  for (unsigned xid = 0; std::fscanf(file, "%u", &xid) == 1;) xids.push_back(xid);
  std::fclose(file);
  return xids;
}

void register_events(nvmlDevice_t device, unsigned long long types, nvmlEventSet_st& set) {
  const int gpu = gpu_of(device);
  require(types == nvmlEventTypeXidCriticalError, NVML_ERROR_NOT_SUPPORTED);
  set.gpus[gpu] = {device, xids_of(gpu).size()};
}

nvmlEventData_t wait_for_event(nvmlEventSet_st& set, std::chrono::milliseconds timeout) {
  for (const auto end = std::chrono::steady_clock::now() + timeout;; std::this_thread::sleep_for(2ms)) {
    for (auto& [gpu, watch] : set.gpus) {
      const std::vector<unsigned> xids = xids_of(gpu);
      if (watch.delivered >= xids.size()) continue;
      nvmlEventData_t event{};
      event.device = watch.device;
      event.eventType = nvmlEventTypeXidCriticalError;
      event.eventData = xids[watch.delivered++];
      event.gpuInstanceId = event.computeInstanceId = ~0U;
      return event;
    }
    require(std::chrono::steady_clock::now() < end, NVML_ERROR_TIMEOUT);
  }
}

}  // namespace

SIM_NVML(nvmlEventSetCreate, (nvmlEventSet_t * set), require(set != nullptr); *set = new nvmlEventSet_st)
SIM_NVML(nvmlEventSetFree, (nvmlEventSet_t set), delete &out(set))
SIM_NVML(nvmlDeviceRegisterEvents, (nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set),
         register_events(device, types, out(set)))
SIM_NVML(nvmlEventSetWait_v2, (nvmlEventSet_t set, nvmlEventData_t* event, unsigned timeout),
         out(event) = wait_for_event(out(set), std::chrono::milliseconds(timeout)))

}  // namespace sim::nvml
