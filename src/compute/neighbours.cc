#include "compute/neighbours.h"

#include <fcntl.h>

namespace aliquot::compute {
namespace {

constexpr Duration kSearchEvery = 50ms;
constexpr Duration kActiveFor = 1s;
constexpr size_t kMostOpen = 64;  // The descriptors are the program's. Claims left out only raise the charge.

}  // namespace

std::optional<Neighbours::Share> Neighbours::open(const std::string& folder) const {
  File file = File::try_open(SharedState::path_in(folder), O_RDONLY | O_NOFOLLOW);
  layout::Header header{};
  if (!file || !file.read_at(0, &header, sizeof header) ||
      !std::ranges::equal(header.version, layout::kVersion)) {
    return std::nullopt;
  }
  for (size_t index = 0; index < layout::kMostGpus; ++index) {
    if (header.gpu_keys[index] != gpu_key_) continue;
    const size_t offset = offsetof(layout::State, accounts) + index * sizeof(layout::Account) +
                          offsetof(layout::Account, usage);
    return Share{std::move(file), static_cast<off_t>(offset),
                 std::min<size_t>(header.slots_used, layout::kMostProcesses)};
  }
  return std::nullopt;
}

std::span<const layout::Usage> Neighbours::read(const Share& share) {
  if (buffer_.size() < share.slots) buffer_ = std::vector<layout::Usage>(share.slots);
  if (!share.file.read_at(share.usage_offset, buffer_.data(), share.slots * sizeof(layout::Usage))) return {};
  return {buffer_.data(), share.slots};
}

void Neighbours::find_active_shares(Time now) {
  active_.clear();
  const auto is_active = [&](const layout::Usage& usage) { return usage.load_at.load() > now - kActiveFor; };
  for (const std::string& user_folder : list_folder(parent_of(parent_of(own_.folder)))) {
    for (const std::string& folder : list_folder(user_folder)) {
      std::optional<Share> share =
          folder != own_.folder && active_.size() < kMostOpen ? open(folder) : std::nullopt;
      if (share && std::ranges::any_of(read(*share), is_active)) active_.push_back(std::move(*share));
    }
  }
  next_search_ = now + std::clamp<Duration>(200 * (Clock::now() - now), kSearchEvery, 1s);
}

void Neighbours::add_claim(const layout::Usage& usage, bool is_own_share) {
  if (const Time busy_at = usage.busy_at; busy_at != Time{})
    claims_.push_back({busy_at, usage.running_since, usage.claim, is_own_share});
}

std::span<const Claim> Neighbours::claims(Time now) {
  if (now >= next_search_) find_active_shares(now);
  claims_.clear();
  for (size_t slot = 0; slot < own_.state.slots_used(); ++slot) {
    if (slot != own_.slot) add_claim(account_.usage[slot], true);
  }
  for (const Share& share : active_) {
    for (const layout::Usage& usage : read(share)) add_claim(usage, false);
  }
  return claims_;
}

void Neighbours::forget() {
  active_.clear();
  next_search_ = {};
}

}  // namespace aliquot::compute
