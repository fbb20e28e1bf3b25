#pragma once

#include <string>

namespace aliquot {

constexpr const char* kShareVariable = "ALIQUOT_SHARE";
constexpr const char* kDriverDirVariable = "ALIQUOT_DRIVER_DIR";
constexpr const char* kProgramVariable = "ALIQUOT_PROGRAM";
constexpr const char* kStateDirVariable = "ALIQUOT_STATE_DIR";
constexpr const char* kTraceVariable = "ALIQUOT_TRACE";
constexpr const char* kWakeTimeoutVariable = "ALIQUOT_WAKE_TIMEOUT";

// Empty when unset.
std::string variable(const char* name);

// Captured when this code is loaded, so a program that later clears its environment keeps its limits.
struct StartingEnvironment {
  std::string shares;
  std::string driver_dir;
  std::string library_path;
  std::string program;
};

const StartingEnvironment& starting_environment();

}  // namespace aliquot
