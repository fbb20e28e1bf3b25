#include "cli/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>
#include <set>

#include "base/clock.h"
#include "base/environment.h"
#include "cli/report.h"
#include "share/policy.h"
#include "share/state.h"

namespace aliquot {
namespace {

namespace fs = std::filesystem;
using Lock = File::Lock;

// Anyone can create it, and unlike /run/user and /dev/shm it is not emptied at logout.
constexpr const char* kDefaultRoot = "/var/tmp/aliquot";
constexpr std::string_view kScratchPrefix = ".scratch-";
constexpr size_t kLongestName = 64;

std::string random_word(int letters) {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source()).substr(0, letters);
}

bool is_name_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '.' || letter == '_' ||
         letter == '-';
}

// The folder has its mode from the first moment, since another user may look at once.
void make_folder(const fs::path& path, mode_t mode) {
  const mode_t mask = umask(0);
  const int result = mkdir(path.c_str(), mode);
  umask(mask);
  if (result != 0 && errno != EEXIST) {
    throw_errno(
        fmt::format("cannot create {} ({} moves the state folder)", path.string(), kStateDirVariable));
  }
}

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

// Programs may close inherited descriptors, and with them the lease, yet still start GPU work later.
std::set<std::string> shares_in_environments() {
  const std::string start = std::string(1, '\0') + kShareVariable + "=";
  std::set<std::string> folders;
  for (const std::string& process : list_folder("/proc")) {
    if (std::isdigit(static_cast<unsigned char>(name_of(process).front())) == 0) continue;
    const std::string environment = '\0' + File::try_open(process + "/environ", O_RDONLY).read_up_to(4 << 20);
    const size_t at = environment.find(start);
    if (at == std::string::npos) continue;
    for (std::string& folder : split(environment.c_str() + at + start.size(), ":"))
      folders.insert(std::move(folder));
  }
  return folders;
}

bool has_cuda_processes(const fs::path& folder) {
  const File state = File::try_open(SharedState::path_in(folder), O_RDONLY);
  struct flock any_slot = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = 0, .l_pid = 0};
  return state && fcntl(state.descriptor(), F_OFD_GETLK, &any_slot) == 0 && any_slot.l_type != F_UNLCK;
}

bool is_leased(const fs::path& folder) {
  const File lease = File::try_open(folder / "lease", O_RDONLY | O_NOFOLLOW);
  return lease && lease.would_block(0, Lock::kExclusive);
}

// Its share may have been removed, and another of that name made, since it was opened.
bool is_current(const File& lease, const fs::path& folder) {
  const auto held = facts_of(lease.descriptor());
  const auto named = facts_of(File::try_open(folder / "lease", O_RDONLY).descriptor());
  return held && named && held->is_same_file(*named);
}

// A cleaner of temporary files may have taken the lease file from a share that is still there.
File open_lease(const fs::path& folder) { return File::try_open(folder / "lease", O_RDWR | O_CREAT, 0644); }

}  // namespace

StateFolder::StateFolder() {
  const std::string chosen = variable(kStateDirVariable);
  root_ = fs::weakly_canonical(fs::absolute(chosen.empty() ? kDefaultRoot : chosen));
  if (root_.string().find(':') != std::string::npos)
    refuse("the state folder's path has a colon: {}", root_.string());
  std::error_code reported_below;
  fs::create_directories(root_.parent_path(), reported_below);
  make_folder(root_, 01777);

  own_ = root_ / fmt::format("user-{}", geteuid());
  make_folder(own_, 0755);
  struct stat status {};
  if (lstat(own_.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
    refuse("{} is not a folder of yours; have it removed, or set {}", own_.string(), kStateDirVariable);
  }
}

fs::path StateFolder::scratch_path() const { return own_ / (std::string(kScratchPrefix) + random_word(16)); }

File StateFolder::guard_from_cleaner() const {
  File folder = File::open(own_, O_RDONLY | O_DIRECTORY);
  flock(folder.descriptor(), LOCK_SH | LOCK_NB);
  return folder;
}

void StateFolder::check_not_orphaned(const std::string& name) const {
  // In this order, because a share exists before any environment names it.
  if (shares_in_environments().contains(own_ / name) && !fs::exists(own_ / name)) {
    refuse("the share '{}' is still running, but {} was removed; end its processes, or use another name",
           name, (own_ / name).string());
  }
}

void StateFolder::collect() const {
  std::vector<std::pair<fs::path, File>> unleased;
  for (const fs::directory_entry& entry : fs::directory_iterator(own_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.')) {
      File lease = unleased.size() < 256 ? open_lease(entry) : File();
      if (lease && lease.try_lock_byte(0) && is_current(lease, entry))
        unleased.emplace_back(entry, std::move(lease));
    } else if (std::error_code gone; name.starts_with(kScratchPrefix)) {
      if (entry.last_write_time(gone) < fs::file_time_type::clock::now() - 1h && !gone) remove_quietly(entry);
    }
  }
  if (unleased.empty()) return;

  const std::set<std::string> in_use = shares_in_environments();
  for (const auto& [folder, lease] : unleased) {
    if (in_use.contains(folder) || has_cuda_processes(folder)) continue;
    const fs::path scratch = scratch_path();
    if (rename(folder.c_str(), scratch.c_str()) == 0) remove_quietly(scratch);
  }
}

std::vector<Share> StateFolder::running_shares() const {
  std::vector<Share> shares;
  for (const std::string& user_folder : list_folder(root_)) {
    for (const std::string& folder : list_folder(user_folder)) {
      if (!is_leased(folder) && !has_cuda_processes(folder)) continue;
      try {
        shares.push_back({folder, read_policy(folder), {}});
      } catch (const std::runtime_error&) {
        continue;  // Somebody else's damaged share must not stop this job.
      }
    }
  }
  return shares;
}

std::optional<Share> StateFolder::join(const std::string& name) const {
  const fs::path folder = own_ / name;
  for (const Time end = Clock::now() + 10s; Clock::now() < end; sleep_for(1ms)) {
    File lease = open_lease(folder);
    if (!lease && errno == ENOENT) return std::nullopt;
    if (!lease) throw_errno("cannot join the share in " + folder.string());
    if (!lease.try_lock_byte(0, Lock::kShared) || !is_current(lease, folder)) continue;
    const SharedState usable(folder);
    return Share{folder, read_policy(folder), std::move(lease)};
  }
  refuse("the share '{}' has ended, and a stopped process is in the middle of removing it", name);
}

std::optional<Share> StateFolder::create(const std::string& name, const Limits& limits) const {
  const fs::path scratch = scratch_path(), folder = own_ / name;
  try {
    make_folder(scratch, 0755);
    create_file(policy_path(scratch), format_policy(limits));
    SharedState::create(scratch);
    File lease = create_file(scratch / "lease", "");
    lease.try_lock_byte(0, Lock::kShared);
    if (rename(scratch.c_str(), folder.c_str()) == 0) return Share{folder, limits, std::move(lease)};
    if (errno != ENOTEMPTY && errno != EEXIST) throw_errno("cannot create " + folder.string());
  } catch (const std::exception&) {
    remove_quietly(scratch);
    throw;
  }
  remove_quietly(scratch);
  return std::nullopt;
}

void check_share_name(const std::string& name) {
  if (name.empty() || name.size() > kLongestName || !std::ranges::all_of(name, is_name_letter) ||
      name.front() == '.' || name.front() == '-') {
    refuse("--name: a name has 1 to {} letters, digits, '.', '_' and '-', and does not start with '.' or '-'",
           kLongestName);
  }
}

std::string generate_share_name(const std::string& program) {
  std::string stem = name_of(program).substr(0, 24);
  std::erase_if(stem, [](char letter) { return !is_name_letter(letter); });
  stem.erase(0, stem.find_first_not_of(".-"));
  return (stem.empty() ? "job" : stem) + "-" + random_word(6);
}

}  // namespace aliquot
