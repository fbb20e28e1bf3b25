#pragma once

#include <string_view>

namespace aliquot {

// Writes one line to stderr, unless this process has written the same line before.
void complain(std::string_view message);

}  // namespace aliquot
