#include "mps/daemon.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/environment.h"
#include "base/text.h"
#include "driver/locate.h"
#include "host/messages.h"
#include "host/presence.h"
#include "host/share_name.h"

namespace aliquot::mps {
namespace {

namespace fs = std::filesystem;

constexpr const char* kControl = "nvidia-cuda-mps-control";
constexpr std::string_view kFolderPrefix = ".mps-";
constexpr std::string_view kLongestSocket = "/control_privileged";
constexpr Duration kLongestAnswer = 8s;

// Whichever job comes first must not pass its own settings, such as a thread percentage, on to the others.
void forget_settings_of_mps() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const std::string_view text = *entry; text.starts_with("CUDA_MPS_"))
      names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

// Its wait status. Nothing if it had to be killed.
std::optional<int> wait_for_answer(pid_t child) {
  for (const Time end = Clock::now() + kLongestAnswer; Clock::now() < end; sleep_for(1ms)) {
    if (int status = -1; waitpid(child, &status, WNOHANG) != 0) return status;
  }
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return std::nullopt;
}

}  // namespace

bool is_part_of_mps(pid_t pid) {
  return File::try_open(fmt::format("/proc/{}/comm", pid), O_RDONLY)
      .read_up_to(64)
      .starts_with("nvidia-cuda-mps");
}

fs::path control_program() {
  // Where the driver has a tree of its own, such as /usr/local/nvidia, that may not be on the PATH.
  const fs::path libraries = fs::absolute(driver::locate(driver::kNvmlSoname).value()).parent_path();
  std::vector<std::string> folders = {libraries, libraries.parent_path() / "bin"};
  for (std::string& folder : split(variable("PATH") + ":/usr/bin", ":")) folders.push_back(std::move(folder));
  for (const std::string& folder : folders) {
    if (fs::path program = fs::absolute(folder) / kControl; access(program.c_str(), X_OK) == 0)
      return program;
  }
  refuse(
      "--concurrent needs NVIDIA's MPS, and {} is neither on the PATH nor beside the driver; it comes in the "
      "driver's package of compute utilities",
      kControl);
}

void detach(const File& input, const File& output) {
  setsid();
  dup2(input.descriptor(), STDIN_FILENO);
  dup2(output.descriptor(), STDOUT_FILENO);
  dup2(output.descriptor(), STDERR_FILENO);
  // Or whoever reads a pipe of the job's would wait for this process too.
  for (const std::string& path : list_folder("/proc/self/fd")) {
    if (const int descriptor = std::stoi(name_of(path)); descriptor > STDERR_FILENO)
      fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
  sigset_t none{};
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (chdir("/") != 0) throw_errno("cannot leave the job's folder");
}

std::vector<Daemon> Daemon::all_in(const fs::path& user_folder) {
  std::vector<Daemon> daemons;
  for (const fs::directory_entry& entry : fs::directory_iterator(user_folder)) {
    if (entry.path().filename().string().starts_with(kFolderPrefix)) daemons.emplace_back(entry.path());
  }
  return daemons;
}

Daemon Daemon::create(const fs::path& user_folder, const std::vector<std::string>& gpus) {
  const fs::path folder = user_folder / (std::string(kFolderPrefix) + random_word(6));
  if (folder.string().size() + kLongestSocket.size() >= sizeof(sockaddr_un::sun_path)) {
    refuse("--concurrent: the path {} is too long for the sockets of MPS; set {} to a shorter one",
           folder.string(), kStateDirVariable);
  }
  if (mkdir(folder.c_str(), 0700) != 0) throw_errno("cannot make " + folder.string());
  create_file(folder / "gpus", join(gpus, ","));
  return Daemon(folder);
}

std::vector<std::string> Daemon::gpus() const {
  return split(File::try_open(folder_ / "gpus", O_RDONLY).read_up_to(4096), ",");
}

Daemon::Processes Daemon::processes() const {
  Processes found;
  for_each_environment([&](int pid, const std::string& environment) {
    if (value_in(environment, kPipeVariable) == folder_.string())
      (is_part_of_mps(pid) ? found.own : found.clients).push_back(pid);
  });
  return found;
}

// Files, where pipes would be kept open by the daemon.
bool Daemon::control(const std::vector<std::string>& flags, const std::string& command) const {
  const fs::path program = control_program();
  if (!write_all(File::open(folder_ / "command", O_WRONLY | O_CREAT | O_TRUNC, 0600).descriptor(), command))
    throw_errno("cannot write in " + folder_.string());
  const File input = File::open(folder_ / "command", O_RDONLY);
  const File output = File::open(folder_ / "answer", O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600);
  std::vector<const char*> words = {program.c_str()};
  for (const std::string& flag : flags) words.push_back(flag.c_str());
  words.push_back(nullptr);

  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the status would be lost.
  const pid_t child = fork();
  if (child == 0) {
    detach(input, output);
    forget_settings_of_mps();
    setenv(kPipeVariable, folder_.c_str(), 1);
    setenv("CUDA_MPS_LOG_DIRECTORY", folder_.c_str(), 1);
    setenv("CUDA_VISIBLE_DEVICES", join(gpus(), ",").c_str(), 1);
    // The daemon looks for its server on the PATH.
    setenv("PATH", (program.parent_path().string() + ":" + variable("PATH")).c_str(), 1);
    execv(program.c_str(), const_cast<char**>(words.data()));
    std::perror(program.c_str());
    _exit(kOwnErrorStatus);
  }
  const std::optional<int> status = child > 0 ? wait_for_answer(child) : -1;
  std::signal(SIGCHLD, on_child);
  if (child < 0) throw_errno("cannot start " + program.string());
  if (!status) refuse("--concurrent: {} does not answer in {} s", program.string(), kLongestAnswer / 1s);
  return status == 0;
}

bool Daemon::is_running() const { return control({}, "get_server_list\n"); }

void Daemon::start() const {
  if (control({"-d"}, "")) return;
  const std::string said = File::try_open(folder_ / "answer", O_RDONLY).read_up_to(1000);
  refuse("--concurrent: NVIDIA's MPS does not start: {}",
         said.empty() ? "it gives no cause" : join(split(said, "\n"), "; "));
}

void Daemon::stop() const {
  try {
    control({}, "quit\n");
  } catch (const std::runtime_error&) {
    // The signal does as well.
  }
  for (const pid_t pid : processes().own) kill(pid, SIGTERM);
  std::error_code left_for_the_next_keeper;
  fs::remove_all(folder_, left_for_the_next_keeper);
}

}  // namespace aliquot::mps
