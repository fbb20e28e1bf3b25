#pragma once

#include "memory/allocations.h"

namespace aliquot::memory {

// Charges stream-ordered allocations, by what their pools have reserved: a pool keeps freed memory.
class Pools {
 public:
  Pools(Gpus& gpus, Contexts& contexts, Allocations& allocations)
      : gpus_(gpus), contexts_(contexts), allocations_(allocations) {}

  // For every call that gives the program a pool.
  CUresult note_pool(const CUmemoryPool* pool, const CUmemLocation* location, CUmemAllocationType type,
                     Call call);
  CUresult note_pool(const CUmemoryPool* pool, const CUmemPoolProps* properties, Call call);
  CUresult note_pool(const CUmemoryPool* pool, CUdevice device, Call call);
  CUresult destroy(CUmemoryPool handle, Call call);
  CUresult trim(Call call);

  // A null pool is the current one of the stream's device.
  CUresult allocate(CUdeviceptr* pointer, size_t size, CUmemoryPool handle, CUstream stream, Call call);
  // Nothing, and no call, if the pointer is not from a pool.
  std::optional<CUresult> free(CUdeviceptr pointer, Call call);

  // Pools shrink when the program synchronises.
  void refresh();
  void trim_all(const Gpu& gpu);

 private:
  struct Pool {
    Gpu* gpu;  // null for host memory, and for managed memory with no home
    bool is_managed = false;
    CUmemoryPool handle = nullptr;  // null once destroyed; its memory stays until all of it is freed
    Bytes reserved = 0;
    Bytes in_use = 0;  // counted here, because the driver's own count misses cuMemFree
  };

  struct Block {
    std::shared_ptr<Pool> pool;
    Bytes size;
  };

  std::shared_ptr<Pool> find_or_add(CUmemoryPool handle, Gpu* gpu, bool is_managed);
  std::shared_ptr<Pool> find(CUmemoryPool handle, Gpu& stream_gpu);
  std::optional<Book::Change> reserve_growth(Pool& pool, Bytes size);
  void take_back(CUdeviceptr pointer, CUstream stream, const Gpu& gpu);
  static Bytes read_growth(Pool& pool);

  Gpus& gpus_;
  Contexts& contexts_;
  Allocations& allocations_;
  // Held while a pool's size is read, so that readings are applied in order and never meet a dead pool.
  std::mutex mutex_;
  std::unordered_map<CUmemoryPool, std::shared_ptr<Pool>> pools_;
  std::unordered_map<CUdeviceptr, Block> blocks_;
  std::atomic<bool> ever_allocated_{};
};

}  // namespace aliquot::memory
