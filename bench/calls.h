// What the C programs of the benchmarks share. They need no header of NVIDIA's.
#pragma once

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef int (*Function)();

static inline Function find(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* address = driver != NULL ? dlsym(driver, name) : NULL;
  if (address == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  return (Function)address;
}

static inline void check(int result) {
  if (result == 0) return;
  fprintf(stderr, "a call returned %d\n", result);
  exit(1);
}

static inline double nanoseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return 1e9 * now.tv_sec + now.tv_nsec;
}

// Returns a kernel that does nothing.
static inline void* start_cuda(void) {
  static const char kKernel[] =
      ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n";
  void *context, *module, *kernel;
  check(find("cuInit")(0));
  check(find("cuDevicePrimaryCtxRetain")(&context, 0));
  check(find("cuCtxSetCurrent")(context));
  check(find("cuModuleLoadData")(&module, kKernel));
  check(find("cuModuleGetFunction")(&kernel, module, "empty"));
  return kernel;
}
