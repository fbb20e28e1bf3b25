// Times driver calls for trace_cost.py. For each line "NAME COUNT" on stdin it prints nanoseconds per call.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef int (*Function)();

static const char kKernel[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n";

static Function find(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* address = driver != NULL ? dlsym(driver, name) : NULL;
  if (address == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  return (Function)address;
}

static void check(int result) {
  if (result == 0) return;
  fprintf(stderr, "a call returned %d\n", result);
  exit(1);
}

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * now.tv_sec + now.tv_nsec;
}

int main(void) {
  void *context, *module, *kernel;
  check(find("cuInit")(0));
  check(find("cuDevicePrimaryCtxRetain")(&context, 0));
  check(find("cuCtxSetCurrent")(context));
  check(find("cuModuleLoadData")(&module, kKernel));
  check(find("cuModuleGetFunction")(&kernel, module, "empty"));
  struct {
    unsigned shape[7];
    void *stream, *attributes;
    unsigned attribute_count;
  } config = {{1, 1, 1, 1, 1, 1, 0}, NULL, NULL, 0};

  printf("ready\n");
  fflush(stdout);
  char name[64];
  for (long count = 0; scanf("%63s %ld", name, &count) == 2;) {
    const Function call = find(name);
    int value = 0;
    const double start = nanoseconds();
    if (strcmp(name, "cuCtxGetCurrent") == 0) {
      for (long done = 0; done < count; ++done) check(call(&context));
    } else if (strcmp(name, "cuDeviceGetAttribute") == 0) {
      for (long done = 0; done < count; ++done) check(call(&value, 16, 0));
    } else if (strcmp(name, "cuLaunchKernel") == 0) {
      for (long done = 0; done < count; ++done) check(call(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    } else {
      for (long done = 0; done < count; ++done) check(call(&config, kernel, NULL, NULL));
    }
    const double each = (nanoseconds() - start) / count;
    check(find("cuCtxSynchronize")());
    printf("%f\n", each);
    fflush(stdout);
  }
}
