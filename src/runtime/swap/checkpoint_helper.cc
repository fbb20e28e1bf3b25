#include "runtime/swap/checkpoint_helper.h"

#include <cuda.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <stdexcept>

#include "base/container.h"
#include "base/environment.h"
#include "base/module.h"
#include "base/text.h"
#include "base/unseen_child.h"
#include "driver/gate.h"

namespace aliquot::park {
namespace {

using parking::Reply;
using parking::Step;

constexpr int kMostAttempts = 5;  // per step, each with a new helper

std::string path_of_this_library() {
  const char* path = "";
  const auto visit = [](dl_phdr_info* module, size_t, void* found) {
    if (is_in_module(reinterpret_cast<void*>(path_of_this_library), *module))
      *static_cast<const char**>(found) = module->dlpi_name;
    return 0;
  };
  dl_iterate_phdr(visit, &path);
  return path;
}

const char* name_of_step(Step step) {
  switch (step) {
    case Step::kLock:
      return "cuCheckpointProcessLock";
    case Step::kCheckpoint:
      return "cuCheckpointProcessCheckpoint";
    case Step::kRestore:
      return "cuCheckpointProcessRestore";
    case Step::kUnlock:
      return "cuCheckpointProcessUnlock";
    case Step::kGetFree:
      return "asking NVML for the free memory";
    case Step::kGetThread:
      return "cuCheckpointProcessGetRestoreThreadId";
    default:
      return "cuCheckpointProcessGetState";
  }
}

[[noreturn]] void throw_failure_of(Step step, std::int64_t result) {
  std::string text = std::string(name_of_step(step)) + " failed with error " + std::to_string(result);
  if (result == CUDA_ERROR_NOT_SUPPORTED) text += ": it uses something that the driver cannot checkpoint";
  if (step == Step::kRestore) text += ", and the driver may have lost the process's memory";
  throw std::runtime_error(text);
}

[[noreturn]] void throw_lost_helpers() {
  throw std::runtime_error("its checkpoint helper ended or could not start CUDA " +
                           std::to_string(kMostAttempts) + " times in a row");
}

}  // namespace

// The helper must load the same driver as this process, but without Aliquot's libraries or share.
CheckpointHelper::CheckpointHelper(FunctionRef<void()> while_waiting) : while_waiting_(while_waiting) {
  constexpr std::array<std::string_view, 7> kLeftOut = {
      "LD_PRELOAD",       "LD_LIBRARY_PATH", kDriverDirVariable,     kShareVariable,
      kHostShareVariable, kTraceVariable,    "CUDA_INJECTION64_PATH"};
  for (const std::string_view text : environment_entries()) {
    if (!contains(kLeftOut, text.substr(0, text.find('=')))) environment_.emplace_back(text);
  }
  const StartingEnvironment& start = starting_environment();
  if (!start.library_path.empty()) environment_.push_back("LD_LIBRARY_PATH=" + start.library_path);
  if (!start.driver_dir.empty()) environment_.push_back(kDriverDirVariable + ("=" + start.driver_dir));
}

void CheckpointHelper::find_program() {
  if (program_.empty()) program_ = starting_environment().program;
  if (program_.empty()) program_ = parent_of(path_of_this_library()) + "/../../bin/aliquot";
  if (syscall(SYS_faccessat, AT_FDCWD, program_.c_str(), X_OK) != 0)
    throw_errno("it needs the program aliquot, and cannot run " + program_);
}

void CheckpointHelper::start() {
  if (socket_.get() != nullptr) return;
  std::array<int, 2> ends{};
  if (syscall(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket for its checkpoint helper");
  File near = File::adopt(ends[0]);
  const File far = File::adopt(ends[1]);

  pid_ = start_unseen(program_, {"aliquot", parking::kHelperCommand, std::to_string(getpid())},
                      pointers_to(environment_).data(), far);
  socket_ = KeptFile(std::move(near));
}

bool CheckpointHelper::send(const parking::Request& request) {
  const File* socket = socket_.get();
  return socket != nullptr && syscall(SYS_sendto, socket->descriptor(), &request, sizeof request,
                                      MSG_NOSIGNAL, nullptr, 0) == sizeof request;
}

// Also true if the helper has ended. One that is silent may have been stopped, while other shares wait for
// its step, so it is continued.
bool CheckpointHelper::has_reply(Duration within) {
  pollfd watched{.fd = socket_.unchecked().descriptor(), .events = POLLIN, .revents = 0};
  timespec time{.tv_sec = 0, .tv_nsec = within.count()};
  if (socket_.get() == nullptr || syscall(SYS_ppoll, &watched, 1, &time, nullptr, 0) > 0) return true;
  if (pid_ > 0) syscall(SYS_kill, pid_, SIGCONT);
  return false;
}

std::optional<Reply> CheckpointHelper::receive() {
  const File* socket = socket_.get();
  Reply reply{};
  // The driver remembers a cuInit that failed, as on a full card, so only a new helper can try again.
  if (socket != nullptr &&
      syscall(SYS_recvfrom, socket->descriptor(), &reply, sizeof reply, MSG_DONTWAIT, nullptr, nullptr) ==
          sizeof reply &&
      reply.result != CUDA_ERROR_NOT_INITIALIZED)
    return reply;
  stop();
  return std::nullopt;
}

std::optional<Reply> CheckpointHelper::ask(const parking::Request& request, std::optional<Duration> timeout) {
  start();
  const Time end = timeout ? Clock::now() + *timeout : Time::max();
  if (send(request)) {
    while (!has_reply(50ms) && Clock::now() < end) while_waiting_();
  }
  return receive();
}

bool CheckpointHelper::is_ready() try {
  if (readiness_ == Readiness::kUnasked) {
    start();
    readiness_ = send({Step::kKeep, {}}) ? Readiness::kAsked : Readiness::kFailed;
  }
  if (readiness_ == Readiness::kAsked && has_reply({}))
    readiness_ = receive() ? Readiness::kReady : Readiness::kFailed;
  return readiness_ == Readiness::kReady;
} catch (const std::runtime_error&) {
  readiness_ = Readiness::kFailed;
  return false;
}

Bytes CheckpointHelper::keep(const std::string& uuid, Bytes size) {
  parking::Request request{Step::kKeep, {}, size};
  uuid.copy(request.uuid.data(), request.uuid.size() - 1);
  if (readiness_ != Readiness::kReady) return 0;
  if (send(request)) has_reply(500ms);
  const std::optional<Reply> reply = receive();
  if (!reply) readiness_ = Readiness::kFailed;
  return reply ? reply->value : 0;
}

void CheckpointHelper::ensure_running() {
  for (int attempts = 0; attempts < kMostAttempts; ++attempts) {
    if (ask({Step::kPing, {}}, 5s)) return;
  }
  throw_lost_helpers();
}

Bytes CheckpointHelper::free_on(const std::string& uuid) { return query(Step::kGetFree, uuid); }

void CheckpointHelper::relay(driver::RelayedCall& call) {
  const std::optional<Reply> reply = ask({Step::kRelay, {}, 0, call}, 30s);
  if (!reply) throw std::runtime_error("its helper does not answer");
  // The sizes and offsets stay ours, so no reply can write past the program's buffers.
  call.data = reply->relayed.data;
  call.result = reply->relayed.result;
}

std::int64_t CheckpointHelper::query(Step step, const std::string& uuid) {
  parking::Request request{step, {}};
  uuid.copy(request.uuid.data(), request.uuid.size() - 1);
  for (int attempts = 0; attempts < kMostAttempts; ++attempts) {
    const std::optional<Reply> reply = ask(request);
    if (!reply) continue;
    if (reply->result != CUDA_SUCCESS) throw_failure_of(step, reply->result);
    return reply->value;
  }
  throw_lost_helpers();
}

// The driver finishes a step whose caller was killed, so a new helper waits for that step to end.
Stage CheckpointHelper::stage() {
  while (!stage_) {
    const auto found = static_cast<Stage>(query(Step::kGetState));
    if (found == Stage::kCheckpointing || found == Stage::kRestoring) {
      sleep_for(10ms);
      while_waiting_();
    } else if (found >= Stage::kFailed) {
      throw std::runtime_error("the driver says that a checkpoint or a restore has lost its memory");
    } else {
      stage_ = found;
    }
  }
  return *stage_;
}

void CheckpointHelper::move_to(Stage goal) {
  if (stage() != Stage::kLocked) driver::gate.always_admit(static_cast<int>(query(Step::kGetThread)));
  for (int attempts = 0; stage() != goal;) {
    const Stage from = *std::exchange(stage_, std::nullopt);
    Step step = from == Stage::kRunning ? Step::kLock : Step::kRestore;
    if (from == Stage::kLocked) step = goal == Stage::kRunning ? Step::kUnlock : Step::kCheckpoint;
    const std::optional<Reply> reply = ask({step, {}});
    if (!reply) {
      if (++attempts == kMostAttempts) throw_lost_helpers();
    } else if (reply->result == CUDA_SUCCESS) {
      stage_ = from == Stage::kLocked ? goal : Stage::kLocked;
    } else {
      if (step == Step::kLock) stage_ = from;
      throw_failure_of(step, reply->result);
    }
  }
}

}  // namespace aliquot::park
