#include "share/state_reader.h"

#include <fcntl.h>

#include "share/state.h"

namespace aliquot {

std::optional<StateReader> StateReader::open(const std::string& share_folder) {
  StateReader reader;
  reader.file_ = File::try_open(SharedState::path_in(share_folder), O_RDONLY | O_NOFOLLOW);
  layout::Header header{};
  if (!reader.file_ || !reader.file_.read_at(0, &header, sizeof header) ||
      !std::ranges::equal(header.version, layout::kVersion)) {
    return std::nullopt;
  }
  reader.driver_refusals_ = std::max<std::int64_t>(header.driver_refusals, 0);
  reader.slots_ = std::min<size_t>(header.slots_used, layout::kMostProcesses);
  std::ranges::copy(header.gpu_keys, reader.gpu_keys_.begin());
  return reader;
}

std::vector<std::int32_t> StateReader::pids() const {
  std::vector<std::int32_t> pids(slots_);
  file_.read_at(offsetof(layout::State, pids), pids.data(), pids.size() * sizeof(std::int32_t));
  return pids;
}

std::optional<size_t> StateReader::find_account(const std::string& uuid) const {
  const auto* key = std::ranges::find(gpu_keys_, layout::key_of(uuid));
  return key != gpu_keys_.end() ? std::optional<size_t>(key - gpu_keys_.begin()) : std::nullopt;
}

bool StateReader::read_account(size_t index, layout::Account& account) const {
  const auto offset = static_cast<off_t>(offsetof(layout::State, accounts) + index * sizeof account);
  return file_.read_at(offset, &account, offsetof(layout::Account, usage) + slots_ * sizeof(layout::Usage));
}

}  // namespace aliquot
