#pragma once

// Sends the module images that the program loads to the reader, if --dump-modules asks for them.

#include <optional>

#include "trace/schema.h"

namespace aliquot::trace {

// Without a size, the image's own headers or the zero after its text give it.
void record_image(const Schema& schema, const void* image, std::optional<size_t> size);
void record_image_file(const Schema& schema, const char* path);

}  // namespace aliquot::trace
