#include "share/parking.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <stdexcept>

#include "base/environment.h"
#include "share/quantity.h"

namespace aliquot::parking {

std::string remark_in(const layout::Parking& board) {
  std::string text(board.remark.data(), board.remark.size());
  text.resize(std::min(text.find('\0'), text.size()));
  std::ranges::replace_if(
      text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

void ring(layout::Parking& board, std::uint32_t listeners) {
  ++board.bell;
  syscall(SYS_futex, &board.bell, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, listeners);
}

// Only the kernel touches the mapping, so a file that is cut short does no harm.
void ring_from_outside(const File& state) {
  constexpr size_t kBell = offsetof(layout::State, parking) + offsetof(layout::Parking, bell);
  void* start = mmap(nullptr, sizeof(layout::State), PROT_READ, MAP_SHARED, state.descriptor(), 0);
  if (start == MAP_FAILED) return;
  syscall(SYS_futex, static_cast<char*>(start) + kBell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  munmap(start, sizeof(layout::State));
}

void listen(const layout::Parking& board, std::uint32_t seen, std::uint32_t rings, Time deadline) {
  const Duration since_boot = deadline.time_since_epoch();
  const timespec end{.tv_sec = since_boot / 1s, .tv_nsec = (since_boot % 1s).count()};
  syscall(SYS_futex, &board.bell, FUTEX_WAIT_BITSET, seen, deadline == Time::max() ? nullptr : &end, nullptr,
          rings);
}

Duration wake_timeout() try {
  const std::string text = variable(kWakeTimeoutVariable);
  return text.empty() ? 10min : parse_duration(text);
} catch (const std::runtime_error& error) {
  throw std::runtime_error(std::string(kWakeTimeoutVariable) + ": " + error.what());
}

}  // namespace aliquot::parking
