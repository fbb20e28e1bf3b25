#include "memory/virtual_memory.h"

namespace aliquot::memory {

CUresult VirtualMemory::create(const Handle* handle, size_t size, const CUmemAllocationProp* properties,
                               Call call) {
  Gpu* gpu = handle != nullptr && properties != nullptr ? gpus_.find(properties->location) : nullptr;
  if (gpu == nullptr) return call();
  gpu->reconcile_if_due();
  std::optional<Book::Change> change = gpu->reserve(to_bytes(size));
  if (!change) return gpu->refuse();
  if (const CUresult result = call(); result != CUDA_SUCCESS) return result;
  const std::scoped_lock lock(mutex_);
  handles_.emplace(*handle, std::make_shared<Memory>(Memory{gpu, to_bytes(size), 1}));
  change->commit();
  return CUDA_SUCCESS;
}

CUresult VirtualMemory::release(Handle handle, Call call) {
  std::unique_lock lock(mutex_);
  auto entry = handles_.extract(handle);
  lock.unlock();
  const CUresult result = call();
  if (entry.empty()) {
    find_inherited();
  } else if (result == CUDA_SUCCESS) {
    finish_using({entry.mapped()});
  } else {
    lock.lock();
    handles_.insert(std::move(entry));
  }
  return result;
}

CUresult VirtualMemory::retain(const Handle* handle, const void* address, Call call) {
  if (const CUresult result = call(); result != CUDA_SUCCESS) return result;
  const auto inside = reinterpret_cast<CUdeviceptr>(address);
  const std::scoped_lock lock(mutex_);
  const auto after = mappings_.upper_bound(inside);
  if (after == mappings_.begin()) return CUDA_SUCCESS;
  const auto& [start, mapped] = *std::prev(after);
  if (inside - start < mapped.size) {
    ++mapped.memory->users;
    handles_.emplace(*handle, mapped.memory);
  }
  return CUDA_SUCCESS;
}

CUresult VirtualMemory::map(CUdeviceptr address, size_t size, Handle handle, Call call) {
  if (const CUresult result = call(); result != CUDA_SUCCESS) return result;
  const std::scoped_lock lock(mutex_);
  if (const auto found = handles_.find(handle); found != handles_.end()) {
    ++found->second->users;
    mappings_[address] = {found->second, size};
  }
  return CUDA_SUCCESS;
}

CUresult VirtualMemory::unmap(CUdeviceptr address, size_t size, Call call) {
  std::map<CUdeviceptr, Mapped> removed;
  std::unique_lock lock(mutex_);
  for (auto next = mappings_.lower_bound(address); next != mappings_.end() && next->first - address < size;) {
    removed.insert(mappings_.extract(next++));
  }
  lock.unlock();
  const CUresult result = call();
  if (result != CUDA_SUCCESS) {
    lock.lock();
    mappings_.merge(removed);
    return result;
  }
  if (removed.empty()) find_inherited();
  std::vector<MemoryPointer> memories;
  memories.reserve(removed.size());
  for (const auto& [start, mapped] : removed) memories.push_back(mapped.memory);
  finish_using(memories);
  return result;
}

void VirtualMemory::finish_using(const std::vector<MemoryPointer>& memories) {
  std::vector<Gpu*> touched;
  {
    const std::scoped_lock lock(mutex_);
    for (const MemoryPointer& memory : memories) {
      if (--memory->users > 0) continue;
      if (memory->exports > 0) {
        // It becomes unlisted. For a moment it is charged twice, which must not count as a peak.
        memory->gpu->book().charge().adjust(memory->size);
        any_held_by_exports_ = true;
      }
      memory->gpu->book().record(-memory->size);
      if (!contains(touched, memory->gpu)) touched.push_back(memory->gpu);
    }
  }
  drop_closed_exports();
  // A sparse array or a multicast object may hold the memory still. Then the driver's figure shows it.
  for (Gpu* gpu : touched) gpu->reconcile_if_quick();
}

CUresult VirtualMemory::export_handle(const void* exported, Handle handle, CUmemAllocationHandleType type,
                                      Call call) {
  const CUresult result = call();
  if (result != CUDA_SUCCESS || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return result;
  const int descriptor = *static_cast<const int*>(exported);
  const std::optional<FileFacts> file = facts_of(descriptor);
  const std::scoped_lock lock(mutex_);
  if (const auto closed = exports_.extract(descriptor)) end_export(*closed.mapped().memory);
  if (const auto found = handles_.find(handle); found != handles_.end() && file) {
    ++found->second->exports;
    exports_.emplace(descriptor, Export{found->second, *file});
  }
  return result;
}

CUresult VirtualMemory::import_handle(Call call) {
  ever_imported_ = true;
  find_inherited();
  return call();
}

void VirtualMemory::find_inherited() {
  for (CUdevice device = 0; ever_imported_ && device < driver::kMostDevices; ++device) {
    if (Gpu* gpu = gpus_.find_if_used(device)) gpu->reconcile_if_quick();
  }
}

void VirtualMemory::end_export(Memory& memory) {
  if (--memory.exports == 0 && memory.users == 0) memory.gpu->book().record(-memory.size, Listing::kUnlisted);
}

void VirtualMemory::drop_closed_exports() {
  if (!any_held_by_exports_) return;
  const std::scoped_lock lock(mutex_);
  std::erase_if(exports_, [](const auto& entry) {
    const auto& [descriptor, exported] = entry;
    if (exported.memory->users > 0) return false;
    const std::optional<FileFacts> file = facts_of(descriptor);
    if (file && file->is_same_file(exported.file)) return false;
    end_export(*exported.memory);
    return true;
  });
  any_held_by_exports_ =
      std::ranges::any_of(exports_, [](const auto& entry) { return entry.second.memory->users == 0; });
}

}  // namespace aliquot::memory
