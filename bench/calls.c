// Times driver calls for trace_cost.py. For each line "NAME COUNT" on stdin it prints nanoseconds per call.
#include "calls.h"

#include <string.h>

int main(void) {
  void *context, *kernel = start_cuda();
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
    const double start = nanoseconds(CLOCK_MONOTONIC);
    if (strcmp(name, "cuCtxGetCurrent") == 0) {
      for (long done = 0; done < count; ++done) check(call(&context));
    } else if (strcmp(name, "cuDeviceGetAttribute") == 0) {
      for (long done = 0; done < count; ++done) check(call(&value, 16, 0));
    } else if (strcmp(name, "cuLaunchKernel") == 0) {
      for (long done = 0; done < count; ++done) check(call(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    } else {
      for (long done = 0; done < count; ++done) check(call(&config, kernel, NULL, NULL));
    }
    const double each = (nanoseconds(CLOCK_MONOTONIC) - start) / count;
    check(find("cuCtxSynchronize")());
    printf("%f\n", each);
    fflush(stdout);
  }
}
