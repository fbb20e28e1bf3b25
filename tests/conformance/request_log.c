// Preloaded, it logs the requests to the kernel module that Aliquot reads. The offsets are written out, so
// that a mistake in the header that Aliquot and the simulator share cannot hide.
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kSimulated = -0xa119, kAttachSimulator = 1 };

char request_log[1 << 20];
static int (*simulated)(int, unsigned long, void*);

#define AT(type, base, offset) (*(type*)((char*)(base) + (offset)))
#define LOG(...) sprintf(request_log + strlen(request_log), __VA_ARGS__)

int ioctl(int descriptor, unsigned long code, ...) {
  va_list list;
  va_start(list, code);
  void* request = va_arg(list, void*);
  va_end(list);
  if (descriptor == kSimulated && code == kAttachSimulator) return simulated = request, 0;
  const int result = descriptor == kSimulated ? simulated(descriptor, code, request)
                                              : syscall(SYS_ioctl, descriptor, code, request);

  if (code == 0xc030462b && AT(uint32_t, request, 40) == 0) {
    const uint32_t kind = AT(uint32_t, request, 12);
    void* parameters = AT(void*, request, 16);
    const uint64_t detail = kind == 0x40     ? AT(uint64_t, parameters, 64)
                            : kind == 0xa06c ? AT(uint32_t, parameters, 12)
                                             : 0;
    LOG("allocate %u %u %u %lu\n", AT(uint32_t, request, 8), AT(uint32_t, request, 4), kind, detail);
  } else if (code == 0xc0104629) {
    LOG("free %u\n", AT(uint32_t, request, 8));
  } else if (code == 0xc020462a && AT(uint32_t, request, 8) == 0x3d0b && AT(uint32_t, request, 24) == 2128) {
    void* parameters = AT(void*, request, 16);
    LOG("export %u %u\n", AT(uint32_t, parameters, 76), AT(uint32_t, parameters, 0));
  }
  return result;
}
