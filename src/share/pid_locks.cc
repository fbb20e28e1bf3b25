#include "share/pid_locks.h"

#include <fcntl.h>

#include <atomic>

#include "base/container.h"
#include "base/file.h"

namespace aliquot {
namespace {

struct flock slot_range(short type, size_t slot) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(slot), .l_len = 1, .l_pid = 0};
}

File open_share_folder(const std::string& path) { return File::try_open(path, O_RDONLY | O_DIRECTORY); }

std::optional<std::int32_t> announced_pid(int folder, size_t slot) {
  struct flock lock = slot_range(F_WRLCK, slot);
  if (fcntl(folder, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK || lock.l_pid < 0) return std::nullopt;
  return lock.l_pid;
}

}  // namespace

void announce_pid(const std::string& share_folder, size_t slot) {
  struct flock lock = slot_range(F_RDLCK, slot);
  fcntl(open_share_folder(share_folder).release(), F_SETLK, &lock);
}

std::vector<std::int32_t> local_pids(const std::string& share_folder, std::vector<std::int32_t> recorded) {
  const File folder = open_share_folder(share_folder);
  for (size_t slot = 0; slot < recorded.size(); ++slot)
    recorded[slot] = announced_pid(folder.descriptor(), slot).value_or(recorded[slot]);
  return recorded;
}

std::int32_t pid_for_member(const std::string& share_folder, size_t slot, std::int32_t recorded) {
  const Container* container = enclosing_container();
  if (container == nullptr || container->share != share_folder) return recorded;
  static constinit std::atomic<int> folder{-1};
  if (folder < 0) folder = open_share_folder(share_folder).release();
  return announced_pid(folder, slot).value_or(recorded);
}

}  // namespace aliquot
