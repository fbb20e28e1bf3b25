#pragma once

#include <cuda.h>

#include <stdexcept>
#include <string>

// The function of that name, looked up once. Every launcher that stands before the driver catches dlsym.
#define FUNCTION_OF(library, name)                                                                \
  ([] {                                                                                           \
    static const auto function = reinterpret_cast<decltype(&(name))>(load::find(library, #name)); \
    return function;                                                                              \
  }())

// Calls the driver, and throws DriverError unless the call succeeds.
#define CUDA(name, ...) load::check(FUNCTION_OF("libcuda.so.1", name)(__VA_ARGS__), #name)

namespace load {

class DriverError : public std::runtime_error {
 public:
  DriverError(CUresult result, const char* call);
  CUresult result() const { return result_; }

 private:
  CUresult result_;
};

// Throws if the library or the function is missing.
void* find(const char* library, const char* name);

inline void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) throw DriverError(result, call);
}

}  // namespace load
