#pragma once

#include <linux/fs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

namespace aliquot {

// For an empty file that will be mapped. Btrfs would otherwise need new blocks whenever a page is written
// again, and a full disk would end the process with SIGBUS. Other file systems refuse, and need nothing.
inline void have_rewritten_in_place(const File& file) {
  int flags = 0;
  if (syscall(SYS_ioctl, file.descriptor(), FS_IOC_GETFLAGS, &flags) != 0) return;
  flags |= FS_NOCOW_FL;
  syscall(SYS_ioctl, file.descriptor(), FS_IOC_SETFLAGS, &flags);
}

}  // namespace aliquot
