#include "cuda/core/addresses.h"

namespace sim::cuda {
namespace {

// A part of the address space in which Linux puts nothing unasked.
constexpr CUdeviceptr kFirstAddress = 0x2000'0000'0000;
constexpr Bytes kAddressBytes = 0x2000'0000'0000;

struct AddressSpace : FreeList {
  AddressSpace() : FreeList(kFirstAddress, kAddressBytes) {}
};

}  // namespace

std::optional<CUdeviceptr> FreeList::take(Bytes size, Bytes alignment) {
  for (const auto& extent : extents_) {
    const auto [start, length] = extent;
    const CUdeviceptr aligned = round_up(start, alignment);
    if (aligned + size > start + length) continue;
    extents_.erase(start);
    if (aligned > start) extents_[start] = aligned - start;
    if (aligned + size < start + length) extents_[aligned + size] = start + length - aligned - size;
    return aligned;
  }
  return std::nullopt;
}

void FreeList::give_back(CUdeviceptr start, Bytes size) {
  if (const auto next = extents_.extract(start + size)) size += next.mapped();
  const auto after = extents_.lower_bound(start);
  if (after != extents_.begin() && std::prev(after)->first + std::prev(after)->second == start) {
    std::prev(after)->second += size;
  } else {
    extents_[start] = size;
  }
}

AddressRange::AddressRange(Bytes size, Bytes alignment) : size_(round_up(size, kPageBytes)) {
  require(size <= kAddressBytes && alignment <= kAddressBytes, CUDA_ERROR_OUT_OF_MEMORY);
  start_ = the<AddressSpace>().take(size_, alignment).value_or(0);
  require(start_ != 0, CUDA_ERROR_OUT_OF_MEMORY);
}

AddressRange::~AddressRange() { the<AddressSpace>().give_back(start_, size_); }

}  // namespace sim::cuda
