#include "adopt/shares.h"

#include <unistd.h>

#include "adopt/container.h"
#include "adopt/folders.h"
#include "adopt/process_tree.h"
#include "adopt/variables.h"
#include "base/environment.h"
#include "base/lazy.h"
#include "driver/device_order.h"
#include "driver/library.h"
#include "share/membership.h"
#include "share/policy.h"

namespace aliquot::adopt {
namespace {

enum class Verdict { kUnknown, kFree, kLimited };

constinit std::atomic<Verdict> verdict{};
constinit Lazy<Shares> viewed;

bool has_any_source() try {
  return driver::earlier_copy() == nullptr &&
         (!starting_environment().shares.empty() || !starting_variables().empty() ||
          !present_variables().empty() || is_under_gpu_manager());
} catch (const std::exception&) {
  return true;
}

// The highest ancestor that was started with the same variables, or has made a share of them.
std::string tree_identity(const Variables& variables, const std::vector<std::string>& roots) {
  const auto identity_under = [&](const Ancestor& ancestor) {
    return ancestor.identity + as_text(variables);
  };
  const std::vector<Ancestor> ancestors = lineage();
  for (const Ancestor& ancestor : ancestors) {
    if (variables_in(environment_of(ancestor)) == variables ||
        is_running(roots, share_name(kVariablesKind, identity_under(ancestor))))
      return identity_under(ancestor);
  }
  return identity_under(ancestors.back());
}

void enter_described(const Variables& variables, Shares& shares) {
  const Limits limits = limits_from(variables, driver::uuids_in_cuda_order);
  const auto cache = variables.find(kSharedCacheVariable);
  const bool is_named = cache != variables.end();
  if (!is_named && limits == Limits{}) return;

  const std::string chosen = variable(kStateDirVariable);
  const std::vector<std::string> roots = chosen.empty() ? usual_roots() : std::vector{chosen};
  const std::string identity = is_named ? cache->second : tree_identity(variables, roots);
  // Below an ordinary user, a tree has no other.
  const Openness openness = is_named || geteuid() == 0 ? Openness::kToJoin : Openness::kClosed;
  const auto enter_as = [&](const std::string& tenant) {
    shares.leases.push_back(enter({share_name(kVariablesKind, tenant), limits, roots, openness}));
    const std::string& folder = shares.leases.back().folder();
    if (!contains(shares.folders, folder)) shares.folders.push_back(folder);
    return folder;
  };
  // The tenant keeps the limits of its first process. One that has other values is held to both.
  Limits found = read_policy(enter_as(identity));
  found.paused = false;
  if (found != limits && limits != Limits{}) enter_as(identity + format_policy(limits));
}

}  // namespace

bool may_be_limited() {
  Verdict known = verdict.load(std::memory_order_relaxed);
  if (known == Verdict::kUnknown) [[unlikely]]
    verdict = known = has_any_source() ? Verdict::kLimited : Verdict::kFree;
  return known == Verdict::kLimited;
}

Shares enter_shares() {
  Shares shares{enclosing_shares(), {}};
  if (const ManagedContainer* container = is_under_gpu_manager() ? &own_container() : nullptr) {
    if (container->share) shares.folders.insert(shares.folders.begin(), container->share->folder());
  }
  // What the program has set since it started holds too, and what it has unset still holds.
  enter_described(starting_variables(), shares);
  const Variables present = present_variables();
  if (present != starting_variables()) enter_described(present, shares);
  if (shares.folders.empty()) verdict = Verdict::kFree;
  return shares;
}

const std::vector<std::string>& shares_in_view() {
  return viewed.get([] { return std::make_unique<Shares>(may_be_limited() ? enter_shares() : Shares{}); })
      .folders;
}

}  // namespace aliquot::adopt
