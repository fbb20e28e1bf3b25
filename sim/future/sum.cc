// A function that no header knows, compiled once for each library under the name SIM_FUTURE_NAME. Its
// arguments fill the integer registers, spill onto the stack, and use floating-point registers too.
#include <cstdint>

extern "C" int SIM_FUTURE_NAME(std::int64_t a, std::int64_t b, std::int64_t c, std::int64_t d, std::int64_t e,
                               std::int64_t f, std::int64_t g, std::int64_t h, double x, double y,
                               double* sum) {
  *sum = static_cast<double>(a + b + c + d + e + f + g + h) + x + y;
  return 0;
}
