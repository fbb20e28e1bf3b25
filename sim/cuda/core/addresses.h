// Device addresses. They are not mapped on the host, so a stray dereference faults as it would on a GPU.
#pragma once

#include <map>
#include <optional>

#include "cuda/core/driver.h"

namespace sim::cuda {

// First fit, so a freed address is soon handed out again.
class FreeList {
 public:
  FreeList(CUdeviceptr start, Bytes size) : extents_{{start, size}} {}

  std::optional<CUdeviceptr> take(Bytes size, Bytes alignment = 1);
  void give_back(CUdeviceptr start, Bytes size);

 private:
  std::map<CUdeviceptr, Bytes> extents_;
};

// Whole pages of the process's device address space.
class AddressRange {
 public:
  explicit AddressRange(Bytes size, Bytes alignment = kPageBytes);
  ~AddressRange();
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;

  CUdeviceptr start() const { return start_; }
  Bytes size() const { return size_; }

 private:
  Bytes size_;
  CUdeviceptr start_;
};

}  // namespace sim::cuda
