#pragma once

#include "driver/cuda_queries.h"

namespace aliquot::shim {

// For cuGetProcAddress. The driver picks the variant, and its answer is looked up by address.
CUresult substitute_hook(void** address, Call call);

}  // namespace aliquot::shim
