// What a module image says about memory. Only PTX text is read; any other image is an empty one.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/hardware.h"

namespace sim::cuda {

struct Entry {
  Bytes frame = 0;
  bool calls_malloc = false;
};

struct Image {
  std::map<std::string, Bytes> globals;
  std::map<std::string, Entry> entries;
};

Image parse_image(std::string_view text);

}  // namespace sim::cuda
