#pragma once

#include_next <sys/mman.h>

#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

inline int memfd_create(const char* name, unsigned flags) {
  return static_cast<int>(syscall(__NR_memfd_create, name, flags));
}
