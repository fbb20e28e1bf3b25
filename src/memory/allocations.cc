#include "memory/allocations.h"

namespace aliquot::memory {
namespace {

// Allocations up to this size share pages. Larger ones have whole pages to themselves.
constexpr Bytes kLargestSmall = 1 * kMiB;
constexpr Bytes kSmallAlignment = 512;

Bytes own_pages(Bytes size) { return size > kLargestSmall ? round_up(size, kPage) : 0; }

}  // namespace

Bytes Allocations::area(size_t width, size_t height) {
  size_t product = 0;
  return __builtin_mul_overflow(width, height, &product) ? kMostBytes : to_bytes(product);
}

Bytes Allocations::count_in(const Allocation& allocation) {
  if (allocation.cost > 0) return allocation.cost;
  return users_of_page_[allocation.pointer / kPage]++ == 0 ? kPage : 0;
}

Bytes Allocations::count_out(const Allocation& allocation) {
  if (allocation.cost > 0) return allocation.cost;
  const auto page = users_of_page_.find(allocation.pointer / kPage);
  if (--page->second > 0) return 0;
  users_of_page_.erase(page);
  return kPage;
}

Bytes Allocations::enter(const Allocation& allocation) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = living_.try_emplace(allocation.pointer, allocation);
  if (!is_new) {
    // The driver has reused the address, so the old allocation ended unseen.
    const Allocation old = std::exchange(entry->second, allocation);
    old.gpu->book().record(-count_out(old), old.listing);
  }
  return count_in(allocation);
}

CUresult Allocations::take(Bytes least_size, Call call, FunctionRef<Placed()> placed) {
  const Context* context = contexts_.current();
  if (context == nullptr) return call();
  Gpu& gpu = context->gpu;
  const Bytes expected = own_pages(least_size);
  if (expected > 0) gpu.reconcile_if_due();
  std::optional<Book::Change> change = gpu.reserve(expected);
  if (!change || (least_size > 0 && !gpu.is_within_quota())) return gpu.refuse();
  if (const CUresult result = call(); result != CUDA_SUCCESS) return result;

  // Only now is it known whether a small allocation opened a page, and what pitch the driver chose.
  const auto [pointer, size] = placed();
  const Bytes unexpected = enter({&gpu, context, pointer, own_pages(size), Listing::kListed}) - expected;
  change->commit();
  if (unexpected == 0) return CUDA_SUCCESS;
  if (std::optional<Book::Change> more = gpu.book().reserve(unexpected)) {
    more->commit();
    gpu.reconcile_if_due();
    return CUDA_SUCCESS;
  }
  gpu.book().record(unexpected);
  // A free waits for the GPU, whose work may be waiting for this thread. A page too many is the lesser evil.
  if (gpu.is_within_quota() || (unexpected <= kPage && !is_idle_(gpu.device()))) return CUDA_SUCCESS;
  const driver::RelaxedCapture relaxed;
  free(pointer, [pointer = pointer] { return real::cuMemFree_v2(pointer); });
  return gpu.refuse();
}

CUresult Allocations::allocate_managed(CUdeviceptr* pointer, size_t size, Call call) {
  const Context* context = contexts_.current();
  return context != nullptr ? allocate_managed(context->gpu, context, pointer, size, call) : call();
}

CUresult Allocations::allocate_managed(Gpu& gpu, const Context* context, CUdeviceptr* pointer, size_t size,
                                       Call call) {
  if (pointer == nullptr || size == 0) return call();
  const Bytes cost = std::max(own_pages(to_bytes(size)), round_up(to_bytes(size), kSmallAlignment));
  std::optional<Book::Change> change = gpu.reserve(cost, Listing::kUnlisted);
  if (!change) return refuse_with_null(pointer, gpu.refuse());
  if (const CUresult result = call(); result != CUDA_SUCCESS) return result;
  change->settle(enter({&gpu, context, *pointer, cost, Listing::kUnlisted}));
  return CUDA_SUCCESS;
}

std::optional<CUresult> Allocations::free(CUdeviceptr pointer, Call call) {
  // It leaves the table first, because another thread may be given the address before the call returns.
  std::unique_lock lock(mutex_);
  const auto entry = living_.extract(pointer);
  if (entry.empty()) return std::nullopt;
  const Allocation& allocation = entry.mapped();
  const Bytes released = count_out(allocation);
  lock.unlock();

  Book::Change change = allocation.gpu->book().begin_release(released, allocation.listing);
  const CUresult result = call();
  change.settle(result == CUDA_SUCCESS ? -released : enter(allocation) - released);
  return result;
}

std::optional<CUresult> Allocations::free_in_stream(CUdeviceptr pointer, Call call) {
  std::unique_lock lock(mutex_);
  auto entry = living_.extract(pointer);
  if (entry.empty()) return std::nullopt;
  lock.unlock();
  const CUresult result = call();
  lock.lock();
  const Allocation& allocation = entry.mapped();
  if (result != CUDA_SUCCESS) {
    living_.insert(std::move(entry));
  } else if (allocation.context == nullptr) {  // Its pool can reuse it at once.
    allocation.gpu->book().record(-count_out(allocation), allocation.listing);
  } else {
    freed_in_stream_.push_back(allocation);
    any_freed_in_stream_ = true;
  }
  return result;
}

void Allocations::after_synchronise() {
  if (!any_freed_in_stream_) return;
  std::vector<Gpu*> touched;
  {
    const std::scoped_lock lock(mutex_);
    any_freed_in_stream_ = false;
    for (const Allocation& allocation : std::exchange(freed_in_stream_, {})) {
      allocation.gpu->book().record(-count_out(allocation), allocation.listing);
      if (!contains(touched, allocation.gpu)) touched.push_back(allocation.gpu);
    }
  }
  // What waits in another stream is not free yet, and comes back as part of the driver's figure.
  for (Gpu* gpu : touched) gpu->reconcile_if_quick();
}

bool Allocations::has_managed() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(living_,
                             [](const auto& entry) { return entry.second.listing == Listing::kUnlisted; });
}

void Allocations::forget(const Context& context) {
  const auto release_if_ended = [&](const Allocation& allocation) {
    if (allocation.context == &context) context.gpu.book().record(-count_out(allocation), allocation.listing);
    return allocation.context == &context;
  };
  const std::scoped_lock lock(mutex_);
  std::erase_if(living_, [&](const auto& entry) { return release_if_ended(entry.second); });
  std::erase_if(freed_in_stream_, release_if_ended);
}

}  // namespace aliquot::memory
