#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/function_ref.h"
#include "base/kept_file.h"
#include "driver/checkpoint_protocol.h"

namespace aliquot::park {

using parking::Stage;

// The process that checkpoints and restores this one, since a process that checkpoints itself hangs. The
// helper has no state of its own, so if it is killed at any step, a new helper takes over.
//
// Every failure throws, with the cause.
class CheckpointHelper {
 public:
  // Copies the environment now, because a thread of Aliquot's could race with the program's setenv.
  // `while_waiting`, which must outlive the helper, is called every so often during a step.
  explicit CheckpointHelper(FunctionRef<void()> while_waiting);

  // The first call takes the dynamic loader's lock, so it must come before any thread waits at the gate.
  void find_program();

  // Does not wait until the helper is ready.
  void start();
  // The helper exits when its socket closes, and so also when this process dies.
  void stop() {
    socket_ = KeptFile();
    readiness_ = Readiness::kUnasked;
  }
  // Replaces a helper that has been killed or stopped.
  void ensure_running();

  // False after a failed step, until stage() has asked the driver.
  bool is_known_to_run() const { return stage_ == Stage::kRunning; }
  Stage stage();
  void move_to(Stage goal);

  Bytes free_on(const std::string& uuid);
  void relay(driver::RelayedCall& call);

  // These two do not throw. The first starts the helper and its CUDA, and never waits. The second has it hold
  // up to so much of a GPU's memory, and returns what it holds.
  bool is_ready();
  Bytes keep(const std::string& uuid, Bytes size);

 private:
  enum class Readiness { kUnasked, kAsked, kReady, kFailed };

  bool send(const parking::Request& request);
  bool has_reply(Duration within);
  std::optional<parking::Reply> receive();
  // Returns nothing if the helper has died or does not answer.
  std::optional<parking::Reply> ask(const parking::Request& request,
                                    std::optional<Duration> timeout = std::nullopt);
  std::int64_t query(parking::Step step, const std::string& uuid = "");

  FunctionRef<void()> while_waiting_;
  std::vector<std::string> environment_;
  std::string program_;
  KeptFile socket_;
  int pid_ = 0;
  Readiness readiness_ = Readiness::kUnasked;
  std::optional<Stage> stage_ = Stage::kRunning;
};

}  // namespace aliquot::park
