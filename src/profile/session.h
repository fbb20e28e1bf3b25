#pragma once

#include <filesystem>

#include "profile/share_watch.h"

namespace aliquot::profile {

// A private folder among the temporary files, removed with all that is in it.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// The file that the trace goes to. It is opened at once, so that a bad path costs no run, but one that was
// there keeps its contents until start(). One that was not is removed unless it is kept.
class Output {
 public:
  // Without a path, the first of aliquot-profile.json, aliquot-profile-2.json and so on that is free.
  explicit Output(const std::optional<std::string>& path);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  const std::string& path() const { return path_; }
  TraceFile start(Time origin);
  void keep() { is_removed_ = false; }

 private:
  std::string path_;
  File file_;
  bool is_removed_ = false;
};

// The profile of one job. Making one gives this process the environment that turns recording on.
class Session {
 public:
  Session(const std::vector<std::string>& share_folders, const Cards& cards);

  // Call it while the job runs. Returns how long to wait before the next call.
  Duration sample();

  Summary write(Output& output);

 private:
  Time start_ = Clock::now();
  Cards cards_;
  ScratchFolder scratch_;
  std::vector<ShareWatch> shares_;
};

}  // namespace aliquot::profile
