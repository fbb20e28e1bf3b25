#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string_view>

#include "worker.h"

namespace soak {
namespace {

// The sanitizers' allocators can be locked for ever in the child of a process with threads.
constexpr bool kChildMayAllocate = std::string_view(SANITIZERS).empty();

constexpr int kChildFailed = 1000;  // and its wait status

std::vector<pid_t> stopped_children;

bool act_as_child(const std::string& kind) {
  if (kind == "exec") {
    execl("/proc/self/exe", "soak_worker", "init", "open 0", "fill", "stop", nullptr);
    return false;
  }
  if (kind == "stay") return raise(SIGSTOP) == 0;
  if (kind == "_exit" || !kChildMayAllocate) return true;
  if (kind == "exit") std::exit(0);
  take_surprise();
  if (kind == "nvml") {
    ask_nvml();
  } else if (kind == "late-cuda") {
    CUdeviceptr pointer = 0;
    return cuInit(0) == CUDA_ERROR_NOT_INITIALIZED &&
           cuMemAlloc_v2(&pointer, 2 * kMiB) == CUDA_ERROR_NOT_INITIALIZED;
  } else if (kind == "cuda") {
    Holdings holdings;
    if (ok(cuInit(0))) open_gpu(0);
    fill(holdings);
    return take_surprise() == 0 && raise(SIGSTOP) == 0;
  }
  return take_surprise() == 0;
}

}  // namespace

void fork_child(const std::string& kind) {
  const pid_t child = fork();
  if (child == 0) _exit(act_as_child(kind) ? 0 : 1);
  int status = 0;
  if (child < 0 || waitpid(child, &status, WUNTRACED) != child) std::abort();
  if (WIFSTOPPED(status)) {
    stopped_children.push_back(child);
  } else if (status != 0) {
    ok(kChildFailed + status);
  }
}

void kill_children() {
  for (; !stopped_children.empty(); stopped_children.pop_back()) {
    kill(stopped_children.back(), SIGKILL);
    waitpid(stopped_children.back(), nullptr, 0);
  }
}

}  // namespace soak
