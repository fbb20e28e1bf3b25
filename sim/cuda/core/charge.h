// Bytes of a GPU that this process holds.
#pragma once

#include "cuda/core/driver.h"

namespace sim::cuda {

// Where memory lies when it is on no GPU. It costs nothing.
inline constexpr int kHost = -1;

class Charge {
 public:
  explicit Charge(int gpu, Bytes bytes = 0) : gpu_(gpu) { resize(bytes); }
  ~Charge() { shrink_to(0); }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

  int gpu() const { return gpu_; }
  Bytes bytes() const { return bytes_; }

  void grow_to(Bytes bytes) {
    if (bytes <= bytes_) return;
    require(gpu_ == kHost || tenant().take(gpu_, bytes - bytes_), CUDA_ERROR_OUT_OF_MEMORY);
    bytes_ = bytes;
  }
  void shrink_to(Bytes bytes) {
    if (bytes >= bytes_) return;
    if (gpu_ != kHost) tenant().give_back(gpu_, bytes_ - bytes);
    bytes_ = bytes;
  }
  void resize(Bytes bytes) {
    grow_to(bytes);
    shrink_to(bytes);
  }

 private:
  int gpu_;
  Bytes bytes_ = 0;
};

// Refuses sizes that no card could hold, before arithmetic on them can overflow.
inline Bytes plausible(Bytes size, Bytes times = 1) {
  Bytes product = 0;
  require(!__builtin_mul_overflow(size, times, &product) && product <= 16 * kCardBytes,
          CUDA_ERROR_OUT_OF_MEMORY);
  return product;
}

}  // namespace sim::cuda
