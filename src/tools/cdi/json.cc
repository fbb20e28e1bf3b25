#include "tools/cdi/json.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <nlohmann/json.hpp>

#include "base/messages.h"
#include "base/text.h"

namespace aliquot::cdi {
namespace {

using Json = nlohmann::ordered_json;

// The oldest version of CDI that allows all that is written here, such as a name that starts with a digit.
constexpr const char* kCdiVersion = "0.5.0";

Json edits_for(const std::vector<std::string>& variables, const std::vector<DeviceNode>& nodes) {
  Json edits;
  edits["env"] = variables;
  for (const DeviceNode& node : nodes) {
    Json& entry = edits["deviceNodes"].emplace_back();
    entry["path"] = node.path;
    if (!node.host_path.empty()) entry["hostPath"] = node.host_path;
    if (!node.number) continue;
    entry["type"] = "c";
    entry["major"] = major(*node.number);
    entry["minor"] = minor(*node.number);
  }
  return edits;
}

}  // namespace

std::string to_json(const Specification& specification) try {
  Json edits = edits_for(specification.variables, specification.device_nodes);
  for (const Mount& mount : specification.mounts) {
    Json& entry = edits["mounts"].emplace_back();
    entry["hostPath"] = mount.host_path;
    entry["containerPath"] = mount.container_path;
    entry["type"] = mount.type;
    entry["options"] = mount.options;
  }
  Json& hook = edits["hooks"].emplace_back();
  hook["hookName"] = "createContainer";
  hook["path"] = specification.hook.front();
  hook["args"] = specification.hook;

  Json file;
  file["cdiVersion"] = kCdiVersion;
  file["kind"] = specification.kind;
  const auto add_device = [&](const std::string& name, const Json& own_edits) {
    file["devices"].push_back({{"name", name}, {"containerEdits", own_edits}});
  };
  for (const auto& [name, device] : specification.devices)
    add_device(name, edits_for(device.variables, device.device_nodes));
  if (specification.devices.empty()) {
    add_device(specification.device, edits);
  } else {
    file["containerEdits"] = edits;
  }
  return file.dump(2) + "\n";
} catch (const Json::type_error&) {
  refuse(
      "a CDI file cannot name a path that is not UTF-8, as that of the state folder, Aliquot or the driver "
      "is");
}

Bundle find_bundle(const std::string& state) try {
  const std::filesystem::path folder = Json::parse(state).at("bundle").get<std::string>();
  const File file = File::try_open(folder / "config.json", O_RDONLY);
  // In a user namespace the file may be unreadable. Runtimes start a hook in the container's root.
  if (!file) return {std::filesystem::current_path(), {}};

  Json configuration = Json::parse(file.read_up_to(64 << 20));
  Bundle bundle{folder / configuration.at("root").at("path").get<std::string>(), {}};
  for (const Json& entry : configuration["process"]["env"]) {
    constexpr std::string_view kStart = "LD_LIBRARY_PATH=";
    if (const auto text = entry.get<std::string>(); text.starts_with(kStart))
      bundle.library_path = split(text.substr(kStart.size()), ":;");
  }
  for (const Json& mount : configuration["mounts"]) {
    const auto options = mount.value("options", std::vector<std::string>());
    if (contains(options, "bind") && contains(options, "rw") && contains(options, "ro"))
      bundle.made_read_only.push_back(mount.value("destination", ""));
  }
  return bundle;
} catch (const Json::exception& error) {
  refuse("{} is for a container runtime to call, and its input is not a container's state: {}", kHookCommand,
         error.what());
}

}  // namespace aliquot::cdi
