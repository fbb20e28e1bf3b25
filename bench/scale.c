// Times driver calls for scale.py. It answers each line "COMMAND COUNT" on stdin with three figures.
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "calls.h"

typedef unsigned long long Pointer;

enum { kMostLive = 1000000, kLargestBatch = 1000 };
static const size_t kSmall = 512, kLarge = 2 << 20;

static Function allocate, release, launch, synchronise, query;
static void* kernel;
static Pointer live[kMostLive], large[kLargestBatch];
static long live_count;

static void set_up(void) {
  kernel = start_cuda();
  allocate = find("cuMemAlloc_v2");
  release = find("cuMemFree_v2");
  launch = find("cuLaunchKernel");
  synchronise = find("cuCtxSynchronize");
  query = find("cuMemGetInfo_v2");
}

static void call(const char* command, long index) {
  size_t free_bytes, total;
  if (strcmp(command, "hold") == 0) return check(allocate(&live[live_count++], kSmall));
  if (strcmp(command, "free-small") == 0) return check(release(live[index]));
  if (strcmp(command, "allocate-small") == 0) return check(allocate(&live[index], kSmall));
  if (strcmp(command, "allocate-large") == 0) return check(allocate(&large[index], kLarge));
  if (strcmp(command, "free-large") == 0) return check(release(large[index]));
  if (strcmp(command, "query") == 0) return check(query(&free_bytes, &total));
  check(launch(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
  if (strcmp(command, "launch-and-wait") == 0) check(synchronise());
}

static void* do_nothing(void* unused) {
  for (;;) pause();
  return unused;
}

int main(void) {
  // The simulator's system calls cost more once a process has a second thread, as every real CUDA process
  // has.
  pthread_t idler;
  check(pthread_create(&idler, NULL, do_nothing, NULL));
  set_up();
  setlinebuf(stdout);
  printf("ready\n");
  char command[64];
  for (long count = 0; scanf("%63s %ld", command, &count) == 2;) {
    const double thread = nanoseconds(CLOCK_THREAD_CPUTIME_ID),
                 process = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    const double start = nanoseconds(CLOCK_MONOTONIC);
    for (long index = 0; index < count; ++index) call(command, index);
    const double elapsed = nanoseconds(CLOCK_MONOTONIC) - start;
    const double in_thread = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - thread;
    const double in_process = nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - process;
    check(synchronise());
    printf("%f %f %f\n", in_thread / count, in_process / count, elapsed / count);
  }
}
