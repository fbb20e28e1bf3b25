#pragma once

// Charges what a context keeps for its threads: stacks, the heap, and the like.

#include "memory/contexts.h"

namespace aliquot::memory {

CUresult set_limit(Context* context, CUlimit limit, size_t value, Call call);

// Runs a call at which the driver grows every thread's stack to hold a kernel's frame, and may take the heap.
Gpu::Measured with_stack_for(Context& context, Bytes frame, Call call);

}  // namespace aliquot::memory
