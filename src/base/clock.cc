#include "base/clock.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <ctime>
#include <string_view>

namespace aliquot {

namespace {

// The file has a line "monotonic SECONDS NANOSECONDS".
Duration read_offset() {
  const int cause = errno;
  std::array<char, 128> text{};
  const long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);
  if (file >= 0) {
    syscall(SYS_read, file, text.data(), text.size() - 1);
    syscall(SYS_close, file);
  }
  errno = cause;
  const std::string_view line = text.data();
  std::array<std::int64_t, 2> numbers{};
  size_t at = 0;
  for (std::int64_t& number : numbers) {
    at = std::min(line.find_first_of("-0123456789", at), line.size());
    at = std::from_chars(line.data() + at, line.data() + line.size(), number).ptr - line.data();
  }
  return std::chrono::seconds(numbers[0]) + Duration(numbers[1]);
}

}  // namespace

Duration Clock::offset() {
  static constinit std::atomic<Duration> known{Duration::min()};
  Duration offset = known.load(std::memory_order_relaxed);
  if (offset == Duration::min()) [[unlikely]]
    known = offset = read_offset();
  return offset;
}

void sleep_for(Duration duration) {
  if (duration <= 0ns) return;
  const timespec span{.tv_sec = duration / 1s, .tv_nsec = (duration % 1s).count()};
  syscall(SYS_nanosleep, &span, nullptr);
}

void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value) {
  while (word.load() == value) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value, Duration longest) {
  const timespec span{.tv_sec = longest / 1s, .tv_nsec = (longest % 1s).count()};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, &span, nullptr, 0);
}

void wake_sleepers(const std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace aliquot
