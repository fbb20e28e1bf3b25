#include "share/membership.h"

#include "base/environment.h"
#include "share/policy.h"

namespace aliquot {

std::vector<std::string> enclosing_shares() {
  std::vector<std::string> folders;
  for (std::string& folder : split(starting_environment().shares, ":")) {
    if (!contains(folders, folder)) folders.push_back(std::move(folder));
  }
  return folders;
}

Membership::Membership(const std::string& share_folder)
    : folder(share_folder), limits(read_policy(folder)), state(folder), slot(state.take_slot()) {}

Memberships join_enclosing_shares() {
  Memberships memberships;
  for (const std::string& folder : enclosing_shares())
    memberships.push_back(std::make_unique<Membership>(folder));
  return memberships;
}

}  // namespace aliquot
