#pragma once

#include <string_view>

namespace aliquot::driver {

// Makes the loaded library that contains `address` call `replacement` wherever it imports the function.
void replace_import(const void* address, std::string_view name, void* replacement);

}  // namespace aliquot::driver
