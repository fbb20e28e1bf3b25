#include "node/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "host/messages.h"

namespace aliquot::node {

std::string text_of(const std::filesystem::path& path) {
  return File::try_open(path, O_RDONLY).read_up_to(256 << 20);
}

void replace_file(const std::filesystem::path& path, const std::filesystem::path& draft,
                  std::string_view content, mode_t mode, Durability durability) try {
  unlink(draft.c_str());
  const File file = create_file(draft, content);
  if (fchmod(file.descriptor(), mode) != 0 ||
      (durability == Durability::kOnDisk && fsync(file.descriptor()) != 0) ||
      rename(draft.c_str(), path.c_str()) != 0) {
    throw_errno("cannot write " + path.string());
  }
} catch (const std::runtime_error&) {
  unlink(draft.c_str());
  throw;
}

HostLock::HostLock(const std::filesystem::path& host_folder)
    : file_(File::open(host_folder / "lock", O_RDWR | O_CREAT, 0600)) {
  for (const Time end = Clock::now() + 10s; !file_.try_lock_byte(0); sleep_for(1ms)) {
    if (Clock::now() > end)
      refuse("another node plugin is changing {}, and seems to be stopped", host_folder.string());
  }
}

}  // namespace aliquot::node
