#pragma once

#include <chrono>
#include <string>

#include "load/driver.h"

namespace load {

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Kernel {
  unsigned units = 0;
  unsigned blocks = 1;
};

// The first GPU, with a context in which a kernel has been launched.
class Gpu {
 public:
  Gpu();

  void enter() const { CUDA(cuCtxSetCurrent, context_); }
  void launch(Kernel kernel, CUstream stream) const;

  CUstream stream() const { return stream_; }
  unsigned multiprocessors() const;
  std::string uuid() const;

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUfunction busy_ = nullptr;
  CUstream stream_ = nullptr;
};

CUstream make_stream();

// A graph of what `submit` puts into the stream.
template <class Submit>
CUgraphExec capture(CUstream stream, Submit submit) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUDA(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  submit();
  CUDA(cuStreamEndCapture, stream, &graph);
  CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
  return executable;
}

}  // namespace load
