// The process's side of the simulated driver, and what every entry point shares.
// One mutex guards all of it. Code under an entry point reports failure by throwing the CUresult.
//
// It answers a program's mistakes strictly:
//
//   a query, synchronise, allocation or free that a capture's mode forbids   900, and the capture is invalid
//   a query of an event that was recorded in a capture                       907
//   an event recorded on another context's stream                            400
//   any use of an event or stream whose context was destroyed                aborts with a message
//   no current context, unless the call names a stream, event or location    201
//   the 32-bit API, such as cuMemAlloc without _v2                           201
//   a call in a child forked after cuInit                                    3
//   a call after the library's exit handler                                  4
//   a call in a host function                                                800
#pragma once

#include <cuda.h>

#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "base/tools.h"
#include "machine/call_site.h"
#include "machine/local_process.h"

namespace sim::cuda {

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw otherwise;
}

template <class T>
T& out(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

template <class T>
const T& in(const T* pointer) {
  return out(pointer);
}

template <class T, class Value>
void set_if_wanted(T* pointer, const Value& value) {
  if (pointer != nullptr) *pointer = value;
}

// The one T of the process. It is never destroyed, since exit handlers and other threads may still call.
template <class T>
T& the() {
  static T* const instance = new T;
  return *instance;
}

void initialize();
// The error that any call returns before cuInit, in a forked child, and after the exit handler, or success.
CUresult driver_status();
LocalProcess& local_process();
std::uint64_t next_id();

// Starts the tool that CUDA_INJECTION64_PATH names, once.
void load_injection();
// Only the simulated CUPTI has a table, so NVIDIA's runtime and CUPTI fail to start.
const void* export_table(const CUuuid& id);
// Null unless a tool is attached.
const Observer* observer();

int device_count();
// A CUdevice is a position among the visible GPUs.
int gpu_of(CUdevice device);
CUdevice device_of(int gpu);

struct ThreadState {
  std::uint64_t id = 0;
  bool per_thread_call = false;  // In a _ptsz or _ptds function.
  bool in_host_function = false;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  // Not a vector: the main thread's would be destroyed before the exit handlers run.
  std::array<CUcontext, 64> contexts{};
  std::size_t depth = 0;
};

ThreadState& this_thread();

// Releases the driver's mutex. Whatever is used afterwards must be kept alive by a shared_ptr.
class Unlocked {
 public:
  Unlocked() { the<std::mutex>().unlock(); }
  ~Unlocked() { the<std::mutex>().lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
};

// The objects that a program holds handles to. A handle is the object's address.
template <class T, class Handle, CUresult kUnknown = CUDA_ERROR_INVALID_HANDLE>
class Registry {
 public:
  static Handle handle_of(const T& object) { return reinterpret_cast<Handle>(const_cast<T*>(&object)); }

  Handle add(const std::shared_ptr<T>& object) {
    objects_[handle_of(*object)] = object;
    return handle_of(*object);
  }
  std::shared_ptr<T> find(Handle handle) const {
    const auto found = objects_.find(handle);
    return found != objects_.end() ? found->second : nullptr;
  }
  std::shared_ptr<T> at(Handle handle) const {
    auto object = find(handle);
    require(object != nullptr, kUnknown);
    return object;
  }
  void remove(Handle handle) {
    at(handle);
    forget(handle);
  }
  // The object is destroyed only after it has left the map, because its destructor may use the registry.
  void forget(Handle handle) { objects_.extract(handle); }
  template <class Predicate>
  void remove_if(const Predicate& predicate) {
    std::erase_if(objects_, [&](const auto& entry) { return predicate(*entry.second); });
  }

 private:
  std::unordered_map<Handle, std::shared_ptr<T>> objects_;
};

template <class Body>
CUresult result_of(const Body& body) {
  try {
    if constexpr (std::is_same_v<decltype(body()), CUresult>) {
      return body();
    } else {
      body();
      return CUDA_SUCCESS;
    }
  } catch (CUresult code) {
    return code;
  }
}

// Each lambda's type is unique, and so is each `site`.
template <class Body>
CUresult call_any_time(const char* function, const Body& body) {
  static CallSite site(function);
  if (const auto injected = site.enter()) return static_cast<CUresult>(*injected);
  return result_of(body);
}

// Admits one call: checks the driver's status and takes the mutex.
class Admission {
 public:
  explicit Admission(std::string_view function);
  ~Admission() { the<std::mutex>().unlock(); }
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
};

template <class Body>
CUresult call(const char* function, const Body& body) {
  const Observer* tool = driver_status() == CUDA_SUCCESS ? observer() : nullptr;
  if (tool != nullptr) tool->enter(function);
  const CUresult result = call_any_time(function, [&] {
    const Admission admission(function);
    return body();
  });
  if (tool != nullptr) tool->leave(function, result);
  return result;
}

}  // namespace sim::cuda

// Defines an export whose body is one expression. The header's declaration checks the signature.
#define SIM_CUDA(name, parameters, ...)                              \
  extern "C" CUresult name parameters {                              \
    return ::sim::cuda::call(__func__, [&] { return __VA_ARGS__; }); \
  }

// The same, and its twin for per-thread default streams.
#define SIM_CUDA_PTSZ(name, parameters, ...) \
  SIM_CUDA(name, parameters, __VA_ARGS__) SIM_CUDA(name##_ptsz, parameters, __VA_ARGS__)
#define SIM_CUDA_PTDS(name, parameters, ...) \
  SIM_CUDA(name, parameters, __VA_ARGS__) SIM_CUDA(name##_ptds, parameters, __VA_ARGS__)
