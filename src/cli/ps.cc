#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/commands.h"
#include "host/messages.h"
#include "monitor/json.h"
#include "monitor/table.h"

namespace aliquot {
namespace {

// Nothing unless the output is a terminal that knows.
std::optional<size_t> columns_of_output() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return std::nullopt;
  return size.ws_col;
}

}  // namespace

void list_shares(bool as_json, bool simulate) {
  choose_driver(simulate);
  const monitor::Survey survey = monitor::Surveyor(monitor::Surveyor::Detail::kAllProcesses).take();
  print(as_json ? monitor::format_json(survey) : monitor::format_table(survey, columns_of_output()));
}

}  // namespace aliquot
