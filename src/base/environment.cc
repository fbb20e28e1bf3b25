#include "base/environment.h"

#include <cstdlib>

#include "base/lazy.h"

namespace aliquot {
namespace {

constinit Lazy<StartingEnvironment> captured;

[[gnu::constructor]] void capture_at_load() { starting_environment(); }

}  // namespace

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

const StartingEnvironment& starting_environment() {
  return captured.get([] {
    return std::make_unique<StartingEnvironment>(StartingEnvironment{
        variable(kShareVariable), variable(kDriverDirVariable), variable("LD_LIBRARY_PATH")});
  });
}

}  // namespace aliquot
