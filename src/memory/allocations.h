#pragma once

#include "memory/contexts.h"

namespace aliquot::memory {

// Charges plain, pitched and managed allocations.
class Allocations {
 public:
  using IsIdle = std::function<bool(CUdevice)>;

  Allocations(Contexts& contexts, IsIdle is_idle) : contexts_(contexts), is_idle_(std::move(is_idle)) {}

  // The legacy functions have 32-bit pointers and sizes.
  template <class Pointer>
  CUresult allocate(Pointer* pointer, size_t size, Call call) {
    if (pointer == nullptr) return call();
    return refuse_with_null(pointer, take(to_bytes(size), call, [&] {
                              return Placed{*pointer, to_bytes(size)};
                            }));
  }

  template <class Pointer, class Size>
  CUresult allocate_pitched(Pointer* pointer, const Size* pitch, size_t width, size_t height, Call call) {
    if (pointer == nullptr || pitch == nullptr) return call();
    const auto placed = [&] { return Placed{*pointer, area(*pitch, height)}; };
    return refuse_with_null(pointer, take(area(width, height), call, placed));
  }

  CUresult allocate_managed(CUdeviceptr* pointer, size_t size, Call call);
  // For a pool of managed memory, which belongs to no context.
  CUresult allocate_managed(Gpu& gpu, const Context* context, CUdeviceptr* pointer, size_t size, Call call);

  // Nothing, and no call, if the pointer is not one of these allocations.
  std::optional<CUresult> free(CUdeviceptr pointer, Call call);
  // The driver keeps such memory until the next synchronisation.
  std::optional<CUresult> free_in_stream(CUdeviceptr pointer, Call call);
  void after_synchronise();

  void forget(const Context& context);

  bool has_managed();

 private:
  struct Placed {
    CUdeviceptr pointer;
    Bytes size;
  };

  struct Allocation {
    Gpu* gpu;
    const Context* context;
    CUdeviceptr pointer;
    Bytes cost;  // zero for a small one, which is paid for by its page
    Listing listing;
  };

  template <class Pointer>
  static CUresult refuse_with_null(Pointer* pointer, CUresult result) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) *pointer = 0;
    return result;
  }

  static Bytes area(size_t width, size_t height);
  CUresult take(Bytes least_size, Call call, FunctionRef<Placed()> placed);
  // Both return by how much the cost of all allocations changed. The caller holds the mutex.
  Bytes count_in(const Allocation& allocation);
  Bytes count_out(const Allocation& allocation);
  Bytes enter(const Allocation& allocation);

  Contexts& contexts_;
  IsIdle is_idle_;
  std::mutex mutex_;
  std::unordered_map<CUdeviceptr, Allocation> living_;
  std::unordered_map<CUdeviceptr, unsigned> users_of_page_;
  std::vector<Allocation> freed_in_stream_;
  std::atomic<bool> any_freed_in_stream_{};
};

}  // namespace aliquot::memory
