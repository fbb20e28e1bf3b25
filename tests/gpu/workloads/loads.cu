// Steady loads of different shapes. Usage: loads KIND
#include <array>
#include <thread>
#include <vector>

#include "protocol.cuh"

namespace {

constexpr size_t kBufferBytes = 256 * kMiB;

std::array<cudaStream_t, 8> streams;

void finish() { CHECK(cudaDeviceSynchronize()); }

// Sleeping would add the scheduler's delays to the step.
void spin_for(double seconds) {
  const double end = monotonic_seconds() + seconds;
  while (monotonic_seconds() < end) continue;
}

char* buffers() {
  static char* const memory = [] {
    char* pointer = nullptr;
    CHECK(cudaMalloc(&pointer, 2 * kBufferBytes));
    return pointer;
  }();
  return memory;
}

void huge_grid() {
  // About 50 us a kernel.
  for (int kernel = 0; kernel < 200; ++kernel) {
    multiply_add_chain<<<100 * multiprocessors(), 256, 0, streams[0]>>>(448);
  }
  CHECK(cudaGetLastError());
}

void run_new_graph(int kernels, int microseconds) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
  occupy(kernels, microseconds, streams[0]);
  CHECK(cudaStreamEndCapture(streams[0], &graph));
  CHECK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  CHECK(cudaGraphLaunch(executable, streams[0]));
  finish();
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));
}

// Needs about a sixth of the GPU.
void light_graph_churn() {
  run_new_graph(4, 250);
  spin_for(0.005);
}

void copies() {
  for (int pair = 0; pair < 30; ++pair) {
    char* const other = buffers() + kBufferBytes;
    CHECK(cudaMemcpyAsync(other, buffers(), kBufferBytes, cudaMemcpyDeviceToDevice, nullptr));
    CHECK(cudaMemcpy(buffers(), other, kBufferBytes, cudaMemcpyDefault));
  }
}

void memsets() {
  for (int pair = 0; pair < 30; ++pair) {
    CHECK(cudaMemsetAsync(buffers(), 0, 2 * kBufferBytes, nullptr));
    CHECK(cudaMemset(buffers(), 0, 2 * kBufferBytes));
  }
}

// Each of these kernels fills the GPU. Narrow ones would overlap, and how much would depend on when they
// were let through, so that GPU time would no longer be proportional to work.
void fill_gpu(cudaStream_t stream) { occupy(1, 40, stream, 64 * multiprocessors()); }

void many_streams() {
  for (int round = 0; round < 3; ++round) {
    for (cudaStream_t stream : streams) fill_gpu(stream);
  }
}

void many_threads() {
  std::vector<std::thread> threads;
  for (cudaStream_t stream : streams) {
    threads.emplace_back([stream] {
      for (int round = 0; round < 4; ++round) fill_gpu(stream);
      CHECK(cudaStreamSynchronize(stream));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void half_time() {
  const double begun = monotonic_seconds();
  occupy(1, 5000, streams[0]);
  finish();
  spin_for(monotonic_seconds() - begun);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, std::function<void()>> kinds = {
      {"steady", [] { occupy(3, 1000, streams[0]); }},
      {"lockstep", [] { occupy(1, 10000, streams[0]); }},
      {"one_second", [] { occupy(1, 1000000, streams[0]); }},
      {"tiny_grid", [] { occupy(2, 5000, streams[0], 1); }},
      {"huge_grid", huge_grid},
      {"graph_churn", [] { run_new_graph(10, 1500); }},
      {"light_graph_churn", light_graph_churn},
      {"copies", copies},
      {"memsets", memsets},
      {"streams", many_streams},
      {"threads", many_threads},
      {"half_time", half_time},
  };
  if (argc != 2 || kinds.count(argv[1]) == 0) {
    std::fputs("usage: loads KIND, where KIND is one of:", stderr);
    for (const auto& kind : kinds) std::fprintf(stderr, " %s", kind.first.c_str());
    std::fputs("\n", stderr);
    return 2;
  }
  for (cudaStream_t& stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const auto step = [&submit = kinds.at(argv[1])] {
    submit();
    finish();
  };
  step();
  serve({{"run", [&](double seconds) { return run_steps(seconds, step); }}});
}
