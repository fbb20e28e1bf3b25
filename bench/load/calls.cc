#include <algorithm>
#include <array>

#include "load/orders.h"
#include "load/team.h"

namespace load {
namespace {

// The first batch is not counted: in it the driver and the launcher set the thread up.
constexpr unsigned kBatches = 10;
// Half of what a stream queues, so that a launch never waits for the GPU.
constexpr unsigned kMostCallsOfBatch = 500;
constexpr unsigned kCallsBetweenClocks = 5;

struct Batch {
  double begin = 0;
  double end = 0;
  unsigned calls = 0;
};

template <class Call>
Batch run_batch(Call call, CUstream stream, double seconds) {
  Batch batch{.begin = now()};
  do {
    for (unsigned done = 0; done < kCallsBetweenClocks; ++done) call(stream);
    batch.calls += kCallsBetweenClocks;
    batch.end = now();
  } while (batch.calls < kMostCallsOfBatch && batch.end - batch.begin < seconds);
  return batch;
}

// All threads count together, since an unfair lock makes the one that holds it look fast.
double seconds_of_call(const std::vector<Batch>& of_threads) {
  Batch all{.begin = of_threads.front().begin};
  for (const Batch& batch : of_threads)
    all = {std::min(all.begin, batch.begin), std::max(all.end, batch.end), all.calls + batch.calls};
  return (all.end - all.begin) / all.calls;
}

template <class Call>
Json median_of_batches(const Gpu& gpu, unsigned threads, double seconds, Call call) {
  std::array<std::vector<Batch>, kBatches> batches;
  batches.fill(std::vector<Batch>(threads));
  Team team(threads);
  team.run([&](unsigned member) {
    CUstream stream = nullptr;
    team.attempt(member, [&] {
      gpu.enter();
      stream = make_stream();
    });
    for (std::vector<Batch>& batch : batches) {
      team.meet();
      team.attempt(member, [&] { batch[member] = run_batch(call, stream, seconds / kBatches); });
      team.meet();
      team.attempt(member, [&] { CUDA(cuStreamSynchronize, stream); });
    }
    team.attempt(member, [&] { CUDA(cuStreamDestroy_v2, stream); });
  });
  std::array<double, kBatches - 1> costs{};
  std::transform(batches.begin() + 1, batches.end(), costs.begin(), seconds_of_call);
  std::sort(costs.begin(), costs.end());
  return object({{"nanoseconds", number(1e9 * costs[costs.size() / 2])}});
}

Json time_allocation(const Gpu& gpu, unsigned threads, double seconds, std::size_t bytes) {
  // This keeps a page for small allocations to share, as any program that has begun its work does.
  CUdeviceptr kept = 0;
  CUDA(cuMemAlloc_v2, &kept, 256);
  Json cost = median_of_batches(gpu, threads, seconds, [bytes](CUstream) {
    CUdeviceptr block = 0;
    CUDA(cuMemAlloc_v2, &block, bytes);
    CUDA(cuMemFree_v2, block);
  });
  CUDA(cuMemFree_v2, kept);
  return cost;
}

}  // namespace

Json time_call(const Gpu& gpu, const std::string& name, unsigned threads, double seconds) {
  if (name == "launch")
    return median_of_batches(gpu, threads, seconds, [&](CUstream stream) { gpu.launch({}, stream); });
  if (name == "allocate_256B") return time_allocation(gpu, threads, seconds, 256);
  if (name == "allocate_2MiB") return time_allocation(gpu, threads, seconds, 2 << 20);
  if (name != "query_memory") throw std::runtime_error("there is no call " + name);
  return median_of_batches(gpu, threads, seconds, [](CUstream) {
    std::size_t free = 0, total = 0;
    CUDA(cuMemGetInfo_v2, &free, &total);
  });
}

}  // namespace load
