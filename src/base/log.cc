#include "base/log.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>

namespace aliquot {
namespace {

// Once this is full the process has said enough.
constinit std::array<std::atomic<size_t>, 32> said{};

bool is_news(std::string_view message) {
  const size_t hash = std::hash<std::string_view>{}(message) | 1;
  for (std::atomic<size_t>& entry : said) {
    size_t found = 0;
    if (entry.compare_exchange_strong(found, hash)) return true;
    if (found == hash) break;
  }
  return false;
}

iovec piece(std::string_view text) { return {const_cast<char*>(text.data()), text.size()}; }

}  // namespace

void complain(std::string_view message) {
  if (!is_news(message)) return;
  const std::array line{piece("aliquot: "), piece(message), piece("\n")};
  syscall(SYS_writev, STDERR_FILENO, line.data(), line.size());
}

}  // namespace aliquot
