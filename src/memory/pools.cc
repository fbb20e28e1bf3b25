#include "memory/pools.h"

namespace aliquot::memory {

std::shared_ptr<Pools::Pool> Pools::find_or_add(CUmemoryPool handle, Gpu* gpu, bool is_managed) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Pool>& pool = pools_[handle];
  if (!pool) pool = std::make_shared<Pool>(Pool{gpu, is_managed, handle});
  return pool;
}

CUresult Pools::note_pool(const CUmemoryPool* pool, const CUmemLocation* location, CUmemAllocationType type,
                          Call call) {
  const CUresult result = call();
  if (result == CUDA_SUCCESS)
    find_or_add(*pool, gpus_.find(*location), type != CU_MEM_ALLOCATION_TYPE_PINNED);
  return result;
}

CUresult Pools::note_pool(const CUmemoryPool* pool, const CUmemPoolProps* properties, Call call) {
  return properties != nullptr ? note_pool(pool, &properties->location, properties->allocType, call) : call();
}

CUresult Pools::note_pool(const CUmemoryPool* pool, CUdevice device, Call call) {
  const CUresult result = call();
  if (result == CUDA_SUCCESS) find_or_add(*pool, gpus_.find(device), false);
  return result;
}

std::shared_ptr<Pools::Pool> Pools::find(CUmemoryPool handle, Gpu& stream_gpu) {
  if (handle == nullptr && real::cuDeviceGetMemPool(&handle, stream_gpu.device()) == CUDA_SUCCESS) {
    return find_or_add(handle, &stream_gpu, false);
  }
  const std::scoped_lock lock(mutex_);
  const auto found = pools_.find(handle);
  // A pool that cannot be asked is charged by what is in use.
  return found != pools_.end() ? found->second : std::make_shared<Pool>(Pool{&stream_gpu});
}

Bytes Pools::read_growth(Pool& pool) {
  cuuint64_t reading = 0;
  Bytes reserved = pool.in_use > 0 ? std::max(pool.reserved, round_up(pool.in_use, kPoolStep)) : 0;
  if (pool.handle != nullptr) {
    const bool known = real::cuMemPoolGetAttribute(pool.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                                   &reading) == CUDA_SUCCESS;
    reserved = known ? to_bytes(reading) : std::max(reserved, pool.reserved);
  }
  return reserved - std::exchange(pool.reserved, reserved);
}

std::optional<Book::Change> Pools::reserve_growth(Pool& pool, Bytes size) {
  const auto least_growth = [&] {
    const std::scoped_lock lock(mutex_);
    return round_up(std::max<Bytes>(pool.in_use + size - pool.reserved, 0), kPoolStep);
  };
  const Bytes growth = least_growth();
  if (growth > 0) pool.gpu->reconcile_if_due();
  if (auto change = pool.gpu->book().reserve(growth)) return change;
  pool.gpu->make_room();  // This trims the pool too.
  return pool.gpu->book().reserve(least_growth());
}

CUresult Pools::allocate(CUdeviceptr* pointer, size_t size, CUmemoryPool handle, CUstream stream, Call call) {
  // In a capture this adds a node, which is charged when its graph runs.
  const std::optional<driver::Stream> running = driver::running_stream(stream);
  const Context* context = running ? contexts_.find(running->context) : nullptr;
  if (context == nullptr || pointer == nullptr || size == 0) return call();
  const std::shared_ptr<Pool> pool = find(handle, context->gpu);
  if (pool->is_managed) {
    return allocations_.allocate_managed(pool->gpu != nullptr ? *pool->gpu : context->gpu, nullptr, pointer,
                                         size, call);
  }
  if (pool->gpu == nullptr) return call();

  std::optional<Book::Change> change = reserve_growth(*pool, to_bytes(size));
  if (!change) return pool->gpu->refuse();
  if (const CUresult result = call(); result != CUDA_SUCCESS) return result;
  std::unique_lock lock(mutex_);
  ever_allocated_.store(true, std::memory_order_relaxed);
  blocks_[*pointer] = {pool, to_bytes(size)};
  pool->in_use += to_bytes(size);
  const Bytes growth = read_growth(*pool);
  const bool as_expected = growth <= change->size();
  change->settle(growth);
  lock.unlock();

  if (as_expected || pool->gpu->is_within_quota()) return CUDA_SUCCESS;
  take_back(std::exchange(*pointer, 0), stream, *pool->gpu);
  return pool->gpu->refuse();
}

// Earlier work in the stream may still use part of the block, so it must be freed in order. The pool lets
// go of it only after a synchronisation, and that must not wait for work that waits for this thread.
void Pools::take_back(CUdeviceptr pointer, CUstream stream, const Gpu& gpu) {
  const driver::RelaxedCapture relaxed;
  free(pointer, [&] { return real::cuMemFreeAsync(pointer, stream); });
  for (const Time end = Clock::now() + 1s; Clock::now() < end; sleep_for(100us)) {
    if (real::cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) continue;
    real::cuStreamSynchronize(stream);
    break;
  }
  trim_all(gpu);
}

std::optional<CUresult> Pools::free(CUdeviceptr pointer, Call call) {
  if (!ever_allocated_) return std::nullopt;
  std::unique_lock lock(mutex_);
  auto entry = blocks_.extract(pointer);
  if (entry.empty()) return std::nullopt;
  lock.unlock();
  const CUresult result = call();
  lock.lock();
  if (result != CUDA_SUCCESS) {
    blocks_.insert(std::move(entry));
    return result;
  }
  Pool& pool = *entry.mapped().pool;
  pool.in_use -= entry.mapped().size;
  pool.gpu->book().record(read_growth(pool));
  return result;
}

CUresult Pools::destroy(CUmemoryPool handle, Call call) {
  std::unique_lock lock(mutex_);
  auto entry = pools_.extract(handle);
  if (!entry.empty()) entry.mapped()->handle = nullptr;
  lock.unlock();
  const CUresult result = call();
  if (entry.empty()) return result;
  lock.lock();
  Pool& pool = *entry.mapped();
  if (result != CUDA_SUCCESS) {
    pool.handle = handle;
    pools_.insert(std::move(entry));
  } else if (pool.reserved > 0) {
    pool.gpu->book().record(read_growth(pool));
    lock.unlock();
    pool.gpu->reconcile_if_quick();
  }
  return result;
}

CUresult Pools::trim(Call call) {
  const CUresult result = call();
  refresh();
  return result;
}

void Pools::refresh() {
  if (!ever_allocated_) return;
  const std::scoped_lock lock(mutex_);
  for (const auto& [handle, pool] : pools_) {
    if (pool->reserved > 0) pool->gpu->book().record(read_growth(*pool));
  }
}

void Pools::trim_all(const Gpu& gpu) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [handle, pool] : pools_) {
    if (pool->gpu != &gpu || pool->reserved == 0) continue;
    real::cuMemPoolTrimTo(handle, 0);
    pool->gpu->book().record(read_growth(*pool));
  }
}

}  // namespace aliquot::memory
