#include "base/clock.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace aliquot {

void sleep_for(Duration duration) {
  if (duration <= 0ns) return;
  const timespec span{.tv_sec = duration / 1s, .tv_nsec = (duration % 1s).count()};
  syscall(SYS_nanosleep, &span, nullptr);
}

void sleep_while(const std::atomic<std::uint32_t>& word, std::uint32_t value) {
  while (word.load() == value) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake_sleepers(const std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace aliquot
