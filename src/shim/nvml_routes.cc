#include <nvml.h>

#include <string_view>

#include "base/environment.h"
#include "driver/library.h"
#include "generated/nvml_refusals.h"
#include "shim/exports.h"

namespace aliquot::shim {
namespace {

nvmlReturn_t refuse() { return NVML_ERROR_NO_PERMISSION; }

}  // namespace

void* route(const char* name) {
  const bool is_refused = !starting_environment().shares.empty() && changes_the_gpu(name);
  return is_refused && driver::nvml.find(name) != nullptr ? reinterpret_cast<void*>(refuse)
                                                          : driver::nvml.resolve(name);
}

}  // namespace aliquot::shim
