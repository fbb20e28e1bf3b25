// Opens a library with every import bound, and prints the version of the glibc that did it.

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>

int main(int count, char** arguments) {
  if (count != 2) return 2;
  puts(dlopen(arguments[1], RTLD_NOW) != NULL ? gnu_get_libc_version() : dlerror());
  return 0;
}
