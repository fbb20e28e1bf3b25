#include "monitor/card_reader.h"

#include <thread>

namespace aliquot::monitor {
namespace {

constexpr Duration kPatience = 1s;

void add_listed(nvmlDevice_t card, GpuStatus& gpu) {
  using driver::ProcessKind;
  for (const ProcessKind kind : {ProcessKind::kCompute, ProcessKind::kGraphics, ProcessKind::kMps}) {
    const auto listed = driver::list_processes(card, kind);
    if (!listed && kind == ProcessKind::kCompute && gpu.problem.empty())
      gpu.problem = "the driver does not list its processes";
    if (!listed) continue;
    for (const driver::ListedProcess& process : *listed)
      gpu.outsiders.push_back({static_cast<int>(process.pid), "", "", process.held});
  }
  // A process that also draws is in two lists.
  std::ranges::stable_sort(gpu.outsiders, {}, &Process::pid);
  const auto repeats = std::ranges::unique(gpu.outsiders, {}, &Process::pid);
  gpu.outsiders.erase(repeats.begin(), repeats.end());
}

GpuStatus read_gpu(unsigned index) {
  GpuStatus gpu;
  gpu.index = index;
  const auto answers = [&](nvmlReturn_t result) {
    if (result != NVML_SUCCESS && result != NVML_ERROR_NOT_SUPPORTED && gpu.problem.empty())
      gpu.problem = real::nvmlErrorString(result);
    return result == NVML_SUCCESS;
  };
  nvmlDevice_t card = nullptr;
  if (!answers(real::nvmlDeviceGetHandleByIndex_v2(index, &card))) return gpu;
  std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> text{};
  if (answers(real::nvmlDeviceGetUUID(card, text.data(), text.size()))) gpu.uuid = text.data();
  if (answers(real::nvmlDeviceGetName(card, text.data(), text.size()))) gpu.model = text.data();
  const auto take = [&](const auto& memory) {
    gpu.size = to_bytes(memory.total);
    gpu.used = to_bytes(memory.used);
  };
  // The first version counts the driver's own reserve as used.
  nvmlMemory_v2_t memory{};
  memory.version = nvmlMemory_v2;
  if (real::nvmlDeviceGetMemoryInfo_v2(card, &memory) == NVML_SUCCESS) {
    take(memory);
  } else if (nvmlMemory_t older{}; answers(real::nvmlDeviceGetMemoryInfo(card, &older))) {
    take(older);
  }
  if (nvmlUtilization_t rates{}; answers(real::nvmlDeviceGetUtilizationRates(card, &rates)))
    gpu.busy_percent = rates.gpu;
  add_listed(card, gpu);
  return gpu;
}

}  // namespace

// NVML is never shut down, since a thread may still be inside it.
CardReader::CardReader() : gpus_(start_nvml()) {
  for (unsigned index = 0; index < gpus_.size(); ++index) gpus_[index].known.index = index;
}

void CardReader::begin() {
  for (Gpu& gpu : gpus_) {
    if (gpu.answer.valid() && gpu.answer.wait_for(0s) != std::future_status::ready) continue;
    std::packaged_task<GpuStatus(unsigned)> task(read_gpu);
    gpu.answer = task.get_future();
    gpu.deadline = Clock::now() + kPatience;
    std::thread(std::move(task), gpu.known.index).detach();
  }
}

std::vector<GpuStatus> CardReader::finish() {
  std::vector<GpuStatus> statuses;
  for (Gpu& gpu : gpus_) {
    GpuStatus status = gpu.known;
    status.problem = "the driver does not answer";
    if (gpu.answer.wait_until(gpu.deadline) == std::future_status::ready) status = gpu.answer.get();
    if (status.uuid.empty()) status.uuid = gpu.known.uuid;
    if (status.model.empty()) status.model = gpu.known.model;
    if (status.size == 0) status.size = gpu.known.size;
    gpu.known.size = status.size;
    gpu.known.uuid = status.uuid;
    gpu.known.model = status.model;
    statuses.push_back(std::move(status));
  }
  return statuses;
}

}  // namespace aliquot::monitor
