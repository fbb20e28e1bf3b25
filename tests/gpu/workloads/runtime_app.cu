// An ordinary CUDA runtime program on the default stream, whose meaning depends on how it is built.
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#include "protocol.cuh"

__global__ void scramble(uint32_t* values) {
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = values[index] * 1664525U + index;
}

namespace {

constexpr int kThreads = 256;
constexpr int kBlocks = 64;
constexpr size_t kBytes = sizeof(uint32_t) * kThreads * kBlocks;
constexpr size_t kBlockMiB = 64;

uint32_t* results;
std::vector<void*> blocks;

std::string json_text(const std::string& text) { return '"' + text + '"'; }

void launch_scramble(uint32_t* values, cudaStream_t stream) {
  scramble<<<kBlocks, kThreads, 0, stream>>>(values);
  CHECK(cudaGetLastError());
}

std::string hash_of_results() {
  std::string bytes(kBytes, '\0');
  CHECK(cudaMemcpy(bytes.data(), results, kBytes, cudaMemcpyDeviceToHost));
  return json_text(std::to_string(std::hash<std::string>{}(bytes)));
}

void step() {
  occupy(20, 500, nullptr);
  CHECK(cudaStreamSynchronize(nullptr));
}

std::string digest(double) {
  step();
  CHECK(cudaMemsetAsync(results, 1, kBytes, nullptr));
  for (int round = 0; round < 10; ++round) launch_scramble(results, nullptr);
  return hash_of_results();
}

// Takes blocks by the plain and the stream-ordered allocator in turn.
std::string fill(double most_mib) {
  while (static_cast<double>(blocks.size() * kBlockMiB) < most_mib) {
    void* block = nullptr;
    const cudaError_t status = blocks.size() % 2 == 0 ? cudaMalloc(&block, kBlockMiB * kMiB)
                                                      : cudaMallocAsync(&block, kBlockMiB * kMiB, nullptr);
    if (status != cudaSuccess) {
      // Reading the error clears it.
      cudaGetLastError();
      return json_text(cudaGetErrorName(status));
    }
    blocks.push_back(block);
  }
  return "null";
}

std::string release(double) {
  CHECK(cudaDeviceSynchronize());
  for (void* block : blocks) CHECK(cudaFree(block));
  blocks.clear();
  CHECK(cudaDeviceSynchronize());
  return "null";
}

// Work stays pending on another stream throughout, so that a ceiling has events to ask about and a debt.
std::string capture(double) {
  const auto pause = [] { std::this_thread::sleep_for(std::chrono::milliseconds(30)); };
  cudaStream_t busy = nullptr;
  cudaStream_t captured = nullptr;
  CHECK(cudaStreamCreateWithFlags(&busy, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking));
  CHECK(cudaMemset(results, 2, kBytes));
  CHECK(cudaDeviceSynchronize());
  occupy(1, 120000, busy);

  uint32_t* scratch = nullptr;
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&scratch, kBytes, captured));
  pause();
  CHECK(cudaMemcpyAsync(scratch, results, kBytes, cudaMemcpyDeviceToDevice, captured));
  launch_scramble(scratch, captured);
  pause();
  occupy(1, 1000, busy);
  launch_scramble(scratch, captured);
  CHECK(cudaMemcpyAsync(results, scratch, kBytes, cudaMemcpyDeviceToDevice, captured));
  CHECK(cudaFreeAsync(scratch, captured));
  pause();
  CHECK(cudaStreamEndCapture(captured, &graph));

  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  for (int replay = 0; replay < 3; ++replay) CHECK(cudaGraphLaunch(executable, captured));
  CHECK(cudaDeviceSynchronize());
  return hash_of_results();
}

std::string default_streams_of_two_threads(double) {
  const auto identify = [](unsigned long long* id) {
    occupy(1, 1, nullptr);
    CHECK(cudaStreamGetId(nullptr, id));
    CHECK(cudaStreamSynchronize(nullptr));
  };
  unsigned long long own = 0;
  unsigned long long other = 0;
  identify(&own);
  std::thread(identify, &other).join();
  return own == other ? "1" : "2";
}

}  // namespace

int main() {
  CHECK(cudaMalloc(&results, kBytes));
  launch_scramble(results, nullptr);
  CHECK(cudaDeviceSynchronize());
  serve({
      {"digest", digest},
      {"fill", fill},
      {"release", release},
      {"run", [](double seconds) { return run_steps(seconds, step); }},
      {"capture", capture},
      {"default_streams_of_two_threads", default_streams_of_two_threads},
  });
}
