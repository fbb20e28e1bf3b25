#include <nvml.h>

#include <exception>
#include <string_view>

#include "adopt/shares.h"
#include "driver/library.h"
#include "generated/nvml_refusals.h"
#include "shim/exports.h"

namespace aliquot::shim {
namespace {

nvmlReturn_t refuse() { return NVML_ERROR_NO_PERMISSION; }

bool is_in_share() try { return !adopt::shares_in_view().empty(); } catch (const std::exception&) {
  return true;  // It has limits that cannot be read.
}

}  // namespace

void* route(const char* name) {
  const bool is_refused = adopt::may_be_limited() && changes_the_gpu(name) && is_in_share();
  return is_refused && driver::nvml.find(name) != nullptr ? reinterpret_cast<void*>(refuse)
                                                          : driver::nvml.resolve(name);
}

}  // namespace aliquot::shim
