#include "shim/cuda_routes.h"

#include <unordered_map>

#include "adopt/shares.h"
#include "base/lazy.h"
#include "shim/exports.h"

namespace aliquot::shim {
namespace {

using HookByDriverAddress = std::unordered_map<void*, void*>;

constinit Lazy<HookByDriverAddress> hook_table;

std::unique_ptr<HookByDriverAddress> make_hook_table() {
  auto table = std::make_unique<HookByDriverAddress>();
  for (const Hook& hook : hooks()) {
    if (void* address = driver::cuda.find(hook.name)) table->emplace(address, hook.address);
  }
  return table;
}

}  // namespace

void* route(const char* name) { return driver::cuda.resolve(name); }

CUresult substitute_hook(void** address, Call call) try {
  const CUresult result = call();
  if (result != CUDA_SUCCESS || address == nullptr || !adopt::may_be_limited()) return result;
  const HookByDriverAddress& table = hook_table.get(make_hook_table);
  if (const auto hook = table.find(*address); hook != table.end()) *address = hook->second;
  return result;
} catch (const std::bad_alloc&) {
  return CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace aliquot::shim
