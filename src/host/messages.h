#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <stdexcept>

namespace aliquot {

// As with env and docker run.
constexpr int kOwnErrorStatus = 125;

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
void warn(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  const std::string message = fmt::format(format, std::forward<Arguments>(arguments)...);
  std::fprintf(stderr, "aliquot: warning: %s\n", message.c_str());
}

}  // namespace aliquot
