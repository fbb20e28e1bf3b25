#include "profile/session.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"
#include "host/installation.h"
#include "host/messages.h"
#include "profile/process_trace.h"
#include "profile/records.h"

namespace aliquot::profile {
namespace {

constexpr Duration kSamplePeriod = 10ms;
constexpr const char* kRecordsFolder = "records";

}  // namespace

ScratchFolder::ScratchFolder() {
  const std::string named = variable("TMPDIR");
  const std::filesystem::path parent = std::filesystem::absolute(named.empty() ? "/tmp" : named);
  std::string pattern = parent / "aliquot-profile-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr)
    throw_errno(fmt::format("cannot make a folder for the records in {} (see TMPDIR)", parent.string()));
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Output::Output(const std::optional<std::string>& path) {
  if (path == "-") refuse("--output: stdout is the job's; name a file");
  for (int number = 1; !file_; ++number) {
    path_ =
        path.value_or(number == 1 ? "aliquot-profile.json" : fmt::format("aliquot-profile-{}.json", number));
    file_ = File::try_open(path_, O_WRONLY | O_CREAT | O_EXCL, 0666);
    is_removed_ = static_cast<bool>(file_);
    if (!file_ && errno == EEXIST && !path) continue;
    if (!file_ && errno == EEXIST) file_ = File::try_open(path_, O_WRONLY | O_CREAT, 0666);
    if (!file_) throw_errno("cannot write the profile to '" + path_ + "'");
  }
  fcntl(file_.descriptor(), F_SETFL, 0);  // Writes to a pipe must wait.
}

Output::~Output() {
  if (is_removed_) unlink(path_.c_str());
}

TraceFile Output::start(Time origin) {
  const std::optional<FileFacts> facts = facts_of(file_.descriptor());
  if (facts && S_ISREG(facts->mode) && ftruncate(file_.descriptor(), 0) != 0)
    throw_errno("cannot write " + path_);
  return {file_, path_, origin};
}

Session::Session(const std::vector<std::string>& share_folders, const Cards& cards) : cards_(cards) {
  const std::filesystem::path library = library_folder() / "libaliquot-profile.so";
  if (access(library.c_str(), R_OK) != 0) throw_errno("cannot read " + library.string());
  for (const std::string& folder : share_folders)
    shares_.emplace_back(folder, cards, scratch_.path() / fmt::format("share-{}", shares_.size()));
  std::filesystem::create_directory(scratch_.path() / kRecordsFolder);
  setenv(kFolderVariable, (scratch_.path() / kRecordsFolder).c_str(), 1);
  setenv(kInjectionVariable, library.c_str(), 1);
}

Duration Session::sample() {
  for (ShareWatch& share : shares_) share.sample();
  return kSamplePeriod;
}

Summary Session::write(Output& output) {
  sample();
  TraceFile trace = output.start(start_);
  Summary summary;
  // A wait is counted in each of the job's shares, and the innermost has least of other jobs'.
  for (ShareWatch& share : shares_) summary.throttled = share.add_tracks(trace);
  std::vector<std::string> files = list_folder(scratch_.path() / kRecordsFolder);
  std::ranges::sort(files);
  for (const std::string& file : files) add_process(file, cards_, {start_, Clock::now()}, trace, summary);
  trace.finish();
  output.keep();
  return summary;
}

}  // namespace aliquot::profile
