#include "tools/cdi/hook.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "base/container.h"
#include "base/files.h"
#include "base/messages.h"
#include "driver/elf_file.h"
#include "driver/locate.h"
#include "share/policy.h"
#include "share/state.h"
#include "share/store.h"
#include "tools/cdi/loader_cache.h"
#include "tools/cdi/mounts.h"
#include "tools/driver_files.h"
#include "tools/installation.h"
#include "tools/state_folder.h"

namespace aliquot::cdi {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDriverFolders =
    "{{,/usr,/usr/local}/{lib,lib64,lib/*-linux-gnu}{,/nvidia*,/nvidia/*,/wsl/lib},"
    "/usr/local/{nvidia,cuda*}/{lib,lib64,compat,compat/lib,compat/lib.real}}";

// A driver library as the container should see it: its names, and the file to mount over them.
struct Library {
  std::string stem;  // libcuda.so
  std::string soname;
  std::string versioned_name;
  fs::path source;

  bool is_aliquots() const { return soname == driver::kCudaSoname || soname == driver::kNvmlSoname; }
  bool matches(const std::string& name) const { return name == stem || name.starts_with(stem + "."); }
};

// The image's symlinks cannot be trusted, and the kernel would follow one through /proc out of the root. So
// this file passes every path through resolved() before using it.
std::string contents_of(const fs::path& path) {
  return File::try_open(resolved(path), O_RDONLY).read_up_to(16 << 20);
}

std::set<fs::path> folders_matching(const std::string& pattern) {
  std::set<fs::path> folders;
  glob_t found{};
  if (glob(pattern.c_str(), GLOB_BRACE | GLOB_ONLYDIR, nullptr, &found) == 0) {
    for (size_t index = 0; index < found.gl_pathc; ++index) folders.insert(resolved(found.gl_pathv[index]));
  }
  globfree(&found);
  folders.erase(fs::path());
  return folders;
}

// A failure shows when the file is needed. The container's own state folder stays read-only, since the
// runtime makes a tmpfs so after the hooks have run.
void make_own_mounts_writable(const Bundle& bundle) {
  for (const std::string& path : bundle.made_read_only) {
    if (path.starts_with(kContainerFolder) || path.starts_with(kOwnStateFolder))
      mount(nullptr, resolved(path).c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV, nullptr);
  }
}

void check_share(const std::string& folder, const Mounts& mounts) {
  const std::optional<Container> container = parse_container(contents_of(kContainerFile));
  if (!container) refuse("{} is missing or damaged; run aliquot cdi again", kContainerFile);
  if (container->share != folder) {
    refuse("a container can be in one share, and this one is given '{}' and '{}'", name_of(folder),
           name_of(container->share));
  }
  // A symlink in the share's folder would have redirected the state's mount to another file of the container.
  const bool is_in_place =
      resolved(folder) == folder && contains(mounts.points(), SharedState::path_in(folder));
  if (!is_in_place || !has_usable_state(folder) || !fs::exists(container_file_in(folder)))
    refuse("the state of the share '{}' is lost or damaged; run aliquot cdi again", name_of(folder));
  read_policy(folder);
  File::open(SharedState::path_in(folder), O_RDWR);
}

std::string soname_of(const fs::path& path) {
  const ElfFile library = open_library(path);
  const auto name = library.dynamic_value(DT_SONAME), table = library.dynamic_value(DT_STRTAB);
  if (!name || !table) return path.filename();
  const uint64_t size = library.dynamic_value(DT_STRSZ).value_or(0);
  return name_of(library.string_at(library.read<char>(library.offset_of(*table), size), *name));
}

// Reads the mount table and not the folder, since the image may have files of its own there.
std::vector<Library> list_libraries(const Mounts& mounts) {
  std::vector<Library> libraries;
  for (const fs::path& file : mounts.points()) {
    if (file.parent_path() != kDriverFolder) continue;
    const std::string name = file.filename();
    Library& library =
        libraries.emplace_back(Library{name.substr(0, name.find(".so") + 3), soname_of(file), name, file});
    if (library.is_aliquots()) library.source = fs::path(kContainerLibraries) / library.soname;
  }
  return libraries;
}

// Creates the same layout as NVIDIA's container toolkit, a versioned file and symlinks to it, so that either
// tool can run after the other. The file is empty until the library is mounted over it.
void add_names(const fs::path& folder, const Library& library) {
  const auto is_free = [&](const std::string& name) {
    if (!resolved(folder / name).empty()) return false;
    unlink((folder / name).c_str());
    return true;
  };
  std::error_code read_only;  // On a read-only image the links are simply missing.
  if (is_free(library.versioned_name))
    File::try_open(folder / library.versioned_name, O_WRONLY | O_CREAT | O_EXCL, 0644);
  if (is_free(library.soname)) fs::create_symlink(library.versioned_name, folder / library.soname, read_only);
  if (library.is_aliquots() && is_free(library.stem))
    fs::create_symlink(library.soname, folder / library.stem, read_only);
}

std::set<fs::path> folders_with_drivers(const Bundle& bundle, const Mounts& mounts,
                                        const std::vector<Library>& libraries) {
  std::set<fs::path> folders = folders_matching(kDriverFolders);
  for (const std::string& folder : bundle.library_path) folders.insert(resolved(folder));
  const std::string cache = contents_of("/etc/ld.so.cache");
  for (const Library& library : libraries) {
    for (const std::string& path : driver::paths_in_loader_cache(cache, library.soname))
      folders.insert(resolved(parent_of(path)));
    for (const fs::path& point : mounts.points()) {
      if (library.matches(point.filename())) folders.insert(point.parent_path());
      // A volume may have millions of files, so only try the likely paths.
      for (const fs::path& folder : {point, point / "lib", point / "lib64"}) {
        if (library.is_aliquots() && !resolved(folder / library.soname).empty())
          folders.insert(resolved(folder));
      }
    }
  }
  return folders;
}

bool needs_replacing(const fs::path& file) {
  std::error_code missing;
  if (!fs::is_regular_file(file, missing) || file.string().starts_with(std::string(kContainerFolder) + "/"))
    return false;
  const std::string start = File::try_open(file, O_RDONLY).read_up_to(EI_NIDENT);
  return !(start.starts_with(ELFMAG) && start.size() > EI_CLASS && start[EI_CLASS] == ELFCLASS32);
}

// Also mounts over the companion libraries, since another version of them, such as CUDA's compat package has,
// would not work with the host's driver.
void replace_drivers(const std::set<fs::path>& folders, const Mounts& mounts,
                     const std::vector<Library>& libraries) {
  std::set<fs::path> replaced;
  for (const fs::path& folder : folders) {
    for (const std::string& entry : list_folder(folder)) {
      const auto library =
          std::ranges::find_if(libraries, [&](const Library& each) { return each.matches(name_of(entry)); });
      if (library == libraries.end()) continue;
      const fs::path file = resolved(entry);
      if (needs_replacing(file) && replaced.insert(file).second) mounts.bind_over(file, library->source);
    }
  }
}

// Some programs, such as Triton, ask `ldconfig -p` for the driver. No limit depends on the cache. The file is
// replaced and not mounted over, so that the image's own ldconfig still works.
void add_to_loader_cache(const fs::path& file, const std::vector<Library>& libraries) {
  const std::string old = contents_of(file);
  std::optional<std::string> cache = old;
  for (const Library& library : libraries) {
    if (cache) cache = with_library(*cache, library.soname, library.source);
  }
  if (!cache || cache == old) return;
  try {
    replace_file(file, file.parent_path() / scratch_name(), *cache, 0644);
  } catch (const std::runtime_error&) {
    // The image may be read-only.
  }
}

// Docker mounts volumes after the CDI file's mounts, so one on /var/tmp or /var covers the container's own
// state folder. As any engine does, this leaves an empty mount point in that volume.
void uncover_state_folder(const Mounts& mounts) {
  fs::path folder = "/";
  for (const fs::path& part : fs::path(kOwnStateFolder).relative_path()) {
    if (resolved(folder / part).empty()) fs::create_directory(folder / part);
    folder = resolved(folder / part);
  }
  struct stat own = {}, above = {};
  if (stat(folder.c_str(), &own) != 0 || stat(folder.parent_path().c_str(), &above) != 0)
    throw_errno(kOwnStateFolder);
  if (own.st_dev == above.st_dev) mounts.add_tmpfs(folder);
}

// Preloading catches a driver in any other folder, as long as the program opens it by its soname.
void preload(const Mounts& mounts) {
  std::string list;
  for (const char* name : {driver::kCudaSoname, driver::kNvmlSoname})
    list += open_library(fs::path(kContainerLibraries) / name).path() + "\n";
  // The others answer to the unversioned names. The CDI file chose the folder, so its contents tell which
  // they are.
  for (const std::string& file : list_folder(kContainerLibraries)) {
    const bool is_named_so =
        name_of(file).starts_with("libcuda") || name_of(file).starts_with("libnvidia-ml");
    if (is_named_so && soname_of(file).ends_with(".so")) list += file + "\n";
  }
  const fs::path named = fs::canonical("/etc") / "ld.so.preload";
  const fs::path source = fs::canonical(kOwnStateFolder) / (".preload-" + random_word(8));
  create_file(source, list + contents_of(named));
  if (resolved(named).empty()) {
    if (!mounts.is_in_image(named))
      refuse("the container's /etc is a volume without ld.so.preload, and Aliquot does not write to volumes");
    unlink(named.c_str());
    create_file(named, "");
  }
  mounts.bind_over(resolved(named), source);
}

}  // namespace

void set_up(const Bundle& bundle, const std::string& share_folder) {
  // From here on nothing may load a library, as a user lookup does, because that would run the image's code.
  if (chroot(bundle.root.c_str()) != 0 || chdir("/") != 0)
    throw_errno("cannot enter the container at " + bundle.root.string());
  if (resolved(kContainerFolder) != kContainerFolder)
    refuse("{} is not a folder in the container at {}", kContainerFolder, bundle.root.string());
  make_own_mounts_writable(bundle);
  const Mounts mounts;
  check_share(share_folder, mounts);

  const std::vector<Library> libraries = list_libraries(mounts);
  // The default library folders of Debian, Red Hat and NVIDIA's images.
  const std::string system_folders =
      fmt::format("/{{{},usr/lib64,usr/local/nvidia/lib64}}", kArchitectureFolder);
  for (const fs::path& folder : folders_matching(system_folders)) {
    if (!mounts.is_in_image(folder)) continue;
    for (const Library& library : libraries) add_names(folder, library);
  }
  replace_drivers(folders_with_drivers(bundle, mounts, libraries), mounts, libraries);

  fs::create_directory("/etc");
  uncover_state_folder(mounts);
  preload(mounts);
  if (const fs::path cache = fs::canonical("/etc") / "ld.so.cache"; mounts.is_in_image(cache))
    add_to_loader_cache(cache, libraries);
  if (const fs::path folder = resolved("/usr/bin"); mounts.is_in_image(folder)) {
    std::error_code taken;
    fs::create_symlink(kProgram, folder / "aliquot", taken);
  }
}

}  // namespace aliquot::cdi
