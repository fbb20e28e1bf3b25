#pragma once

#include <condition_variable>
#include <set>

#include "kube/api/allocation.h"
#include "kube/api/client.h"
#include "node/node.h"

namespace aliquot::kube {

struct ClaimName {
  std::string name_space;
  std::string name;
  std::string uid;
};

struct PreparedClaim {
  std::string cdi_device;
  std::vector<AllocatedDevice> devices;
};

// Keeps a share for each claim that the kubelet has prepared. The shares are its only record, so it can be
// killed at any point. Any thread may call.
class Claims {
 public:
  Claims(ApiClient& api, node::Node& node, std::string node_name)
      : api_(api), node_(node), node_name_(std::move(node_name)) {}

  PreparedClaim prepare(const ClaimName& claim, Duration patience);
  void unprepare(const ClaimName& claim);

  // Removes the shares whose claims have gone from this node, and gives the others their present pods.
  // Throws at the end if it could not deal with one.
  void review();

 private:
  class Turn;

  nlohmann::json read(const ClaimName& claim, Duration patience = ApiClient::kPatience);
  std::optional<node::Grant> grant_of(const ClaimName& claim);
  PreparedClaim prepare_again(const node::Grant& grant);
  void review(const node::Grant& grant);

  ApiClient& api_;
  node::Node& node_;
  std::string node_name_;
  std::mutex mutex_;
  std::condition_variable turn_ended_;
  std::set<std::string> busy_;  // UIDs
};

}  // namespace aliquot::kube
