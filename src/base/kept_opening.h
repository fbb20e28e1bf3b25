#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <stdexcept>

#include "base/own_file.h"

namespace aliquot {

// Goes with a mapping that is meant to keep an opening, and so its locks, alive. On overlayfs a mapping holds
// only the underlying file, so there this keeps a descriptor. Elsewhere it keeps nothing.
//
// The file system's type decides. Closing the opening to see what happens would let another take its lock.
class KeptOpening {
 public:
  explicit KeptOpening(const File& opening) {
    struct statfs system {};
    syscall(SYS_fstatfs, opening.descriptor(), &system);
    if (system.f_type != OVERLAYFS_SUPER_MAGIC) return;
    constexpr int kOutOfTheWay = 512;
    File copy = File::adopt(fcntl(opening.descriptor(), F_DUPFD_CLOEXEC, kOutOfTheWay));
    if (!copy) copy = File::adopt(fcntl(opening.descriptor(), F_DUPFD_CLOEXEC, 0));
    static constinit std::atomic<std::uint32_t> count{};
    constexpr std::uint32_t kPastEveryEnd = 1 << 30;
    position_ = kPastEveryEnd + count++ % kPastEveryEnd;
    if (!copy || syscall(SYS_lseek, copy.descriptor(), position_, SEEK_SET) != position_)
      throw_errno("cannot keep a file of the state folder locked");
    file_.reset(std::move(copy));
  }
  KeptOpening(const KeptOpening&) = delete;
  KeptOpening& operator=(const KeptOpening&) = delete;
  ~KeptOpening() { close(); }

  bool is_needed() const { return position_ != 0; }
  // The program has closed the descriptor, and the locks are gone.
  bool is_lost() const { return is_needed() && get() == nullptr; }

  const File* get() const {
    const File* file = file_.get();
    const bool is_same = file != nullptr && syscall(SYS_lseek, file->descriptor(), 0L, SEEK_CUR) == position_;
    return is_same ? file : nullptr;
  }

  void leave_open() { file_.forget(); }
  void close() { get() != nullptr ? file_.reset() : file_.forget(); }

 private:
  OwnFile file_;
  long position_ = 0;  // tells this opening from a later one of the same file under the same number
};

// Holds a shared lock on a byte of the file while this process or a forked child runs this program, if it can
// be had at once. It leaves no descriptor open, except on overlayfs.
inline void hold_shared_lock(const std::string& path, off_t byte) try {
  const File file = File::try_open(path, O_RDONLY | O_NOCTTY);
  if (!file || !file.try_lock_byte(byte, File::Lock::kShared)) return;
  // These keep the opening alive, and with it the lock.
  static_cast<void>(mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.descriptor(), 0));
  KeptOpening(file).leave_open();
} catch (const std::runtime_error&) {
  // Where nothing can be locked, no share can be joined either.
}

}  // namespace aliquot
