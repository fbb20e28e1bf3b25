// The commands for containers: cdi, and the hook that its file names.

#include <unistd.h>

#include <iostream>
#include <iterator>

#include "cli/commands.h"
#include "container/hook.h"
#include "container/ingredients.h"
#include "container/json.h"
#include "host/messages.h"

namespace aliquot {
namespace {

// Engines watch their folders, and must never read half a file.
void replace_whole(const std::filesystem::path& file, const std::string& text) {
  const std::filesystem::path folder = std::filesystem::absolute(file).parent_path();
  const std::filesystem::path draft = folder / scratch_name();
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  try {
    create_file(draft, text);
    if (rename(draft.c_str(), file.c_str()) != 0) throw_errno("cannot replace it");
  } catch (const std::runtime_error& error) {
    unlink(draft.c_str());
    refuse("--output: cannot write {}: {}", file.string(), error.what());
  }
}

}  // namespace

void write_cdi(const std::string& share, const std::optional<std::string>& output, bool simulate) {
  const ShareName name = ShareName::parse(share);
  const std::string device = container::device_name(name, share != name.name);
  if (output && !output->ends_with(".json") && !output->ends_with(".yaml"))
    refuse("--output: container engines read only files whose names end in .json or .yaml");

  choose_driver(simulate);
  const StateFolder state;
  state.collect();
  const Machine machine;
  const ShareEditor editor(state, name);
  const Limits limits = editor.read();
  if (limits.concurrent)
    refuse("the share '{}' is concurrent, and containers cannot reach its MPS", name.label());
  const std::string text = to_json(specify(device, container::gather(state, name, limits, machine)));
  if (output) replace_whole(*output, text);
  container::admit_containers(editor, name);
  print(output ? fmt::format("{}={}\n", container::kKind, device) : text);
}

void run_cdi_hook(const std::string& share_folder) {
  const std::string state(std::istreambuf_iterator<char>(std::cin), {});
  container::set_up(container::find_bundle(state), share_folder);
}

}  // namespace aliquot
