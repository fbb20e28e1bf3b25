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

Bytes StateReader::held_by(size_t slot, size_t account) const {
  const size_t offset = offsetof(layout::State, accounts) + account * sizeof(layout::Account) +
                        offsetof(layout::Account, usage) + slot * sizeof(layout::Usage);
  layout::Usage usage{};
  file_.read_at(static_cast<off_t>(offset), &usage, sizeof usage);
  return std::clamp<Bytes>(usage.held, 0, kMostBytes);
}

Bytes StateReader::held_by(size_t slot) const {
  Bytes sum = 0;
  for (size_t account = 0; account < gpu_keys_.size() && gpu_keys_[account] != 0; ++account)
    sum += held_by(slot, account);
  return sum;
}

Time StateReader::active_at() const {
  layout::Parking board{};
  file_.read_at(offsetof(layout::State, parking), &board, sizeof board);
  return board.active_at;
}

std::string StateReader::remark() const {
  layout::Parking board{};
  file_.read_at(offsetof(layout::State, parking), &board, sizeof board);
  return parking::remark_in(board);
}

}  // namespace aliquot
