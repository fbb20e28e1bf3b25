#include <algorithm>
#include <ctime>
#include <random>
#include <thread>

#include "load/orders.h"

namespace load {
namespace {

void sleep_seconds(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

// The part of a core that all threads but the caller have used since it was made.
class OtherThreads {
 public:
  double cores() const { return (cpu_seconds() - cpu_at_start_) / (now() - start_); }

 private:
  static double read(clockid_t clock) {
    timespec time{};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  }
  static double cpu_seconds() { return read(CLOCK_PROCESS_CPUTIME_ID) - read(CLOCK_THREAD_CPUTIME_ID); }

  double start_ = now();
  double cpu_at_start_ = cpu_seconds();
};

}  // namespace

Json calibrate(const Gpu& gpu, Kernel kernel, double seconds) {
  const double end = now() + seconds;
  std::vector<double> times;
  while (times.size() < 3 || now() < end) {
    const double begin = now();
    gpu.launch(kernel, gpu.stream());
    CUDA(cuStreamSynchronize, gpu.stream());
    times.push_back(now() - begin);
  }
  return object({{"seconds", number(*std::min_element(times.begin(), times.end()))}});
}

Json work(const Gpu& gpu, const Work& plan) {
  CUgraphExec graph = nullptr;
  if (plan.kernels_of_graph > 0) {
    graph = capture(gpu.stream(), [&] {
      for (unsigned done = 0; done < plan.kernels_of_graph; ++done) gpu.launch(plan.kernel, gpu.stream());
    });
  }
  // Every launcher meets the same pauses, which keep in step with no period of its own.
  std::minstd_rand random;
  std::uniform_real_distribution<double> pause(0.75 * plan.pause_seconds, 1.25 * plan.pause_seconds);
  const bool are_requests = plan.pause_seconds > 0;

  std::vector<Json> steps;
  const OtherThreads others;
  const double start = now();
  for (double end = 0; end < plan.seconds;) {
    if (are_requests) sleep_seconds(pause(random));
    const double begin = now() - start;
    unsigned kernels = 0;
    // The last step is cut short, since a launcher may hold each of its launches for long.
    do {
      if (graph != nullptr) {
        CUDA(cuGraphLaunch, graph, gpu.stream());
      } else {
        gpu.launch(plan.kernel, gpu.stream());
      }
      kernels += std::max(plan.kernels_of_graph, 1U);
    } while (kernels < plan.kernels_of_step && (are_requests || now() - start < plan.seconds));
    CUDA(cuStreamSynchronize, gpu.stream());
    end = now() - start;
    steps.push_back(list({number(begin), number(end), number(kernels)}));
  }
  return object({{"other_threads", number(others.cores())}, {"steps", list(steps)}});
}

Json rest(double seconds) {
  const OtherThreads others;
  sleep_seconds(seconds);
  return object({{"other_threads", number(others.cores())}});
}

}  // namespace load
