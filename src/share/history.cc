#include "share/history.h"

#include <cstdlib>

#include "base/container.h"
#include "base/kept_lock.h"
#include "base/lazy.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "base/user.h"
#include "share/paths.h"
#include "share/store.h"

namespace aliquot::history {
namespace {

std::string make_history_folder(const std::string& share_folder) {
  if (enclosing_container() != nullptr) return kFolderInContainer;
  std::string folder = make_user_folder(state_folder_of(share_folder)) + "/" + kFolderName;
  if (mkdir(folder.c_str(), 0755) == 0) chmod(folder.c_str(), 0755);  // whatever the umask
  return folder;
}

void raise_count(std::atomic<double>& count, Bytes bytes) {
  const auto value = static_cast<double>(bytes);
  for (double old = count; old < value && !count.compare_exchange_weak(old, value);) {
  }
}

// A new process file, locked and mapped.
class Writer {
 public:
  Writer(const std::string& folder, const std::string& share_folder, unsigned owner)
      : path_(folder + "/" + std::string(kProcessPrefix) + random_word(16)) {
    check_file_size_limit(sizeof(ProcessFile), path_);
    try {
      const NoForks no_forks;
      const File locked = create_file(path_, "", spared_by_cleaner());
      locked.try_lock_byte(0);
      // With holes in the file, a full disk would kill the job with SIGBUS at some later write.
      errno = posix_fallocate(locked.descriptor(), 0, sizeof(ProcessFile));
      if (errno != 0) throw_errno(path_);
      lock_.emplace(locked, KeptLock::AfterFork::kParentOnly);
      // A forked child inherits these mappings, and would inherit the lock with them if they used `locked`.
      const File file = File::open(path_, O_RDWR | O_NOFOLLOW);
      mapping_.emplace(file, sizeof(ProcessFile));
      untouched_mapping_.emplace(file, sizeof(ProcessHeader));
      fchmod(file.descriptor(), spared_by_cleaner(0444));  // Cutting the file short would cause SIGBUS too.
    } catch (const std::runtime_error&) {
      unlink(path_.c_str());
      throw;
    }
    file().owner = owner;
    name_of(share_folder).copy(file().name.data(), file().name.size());
    std::ranges::copy(kProcessVersion, file().version.begin());
  }

  std::atomic<double>& at(Day day, Count count) const {
    ProcessFile::Cell& cell = file().cells[static_cast<std::uint32_t>(day) % kDaysKept];
    if (cell.day != day && cell.day.exchange(day) != 0) std::ranges::fill(cell.counts, 0.0);
    return cell.counts[count];
  }

  void add_time(Count count, Duration time, WallTime now) const {
    split_by_day(now - time, now, [&](Day day, double seconds) { at(day, count) += seconds; });
  }

  // Threads that race here charge a change for a few microseconds too many or too few.
  void add_memory(Bytes change, WallTime now) const {
    const WallTime since = file().held_since.exchange(now);
    const Bytes held = file().held.fetch_add(change);
    if (held <= 0) return;
    split_by_day(since, now, [&](Day day, double seconds) {
      at(day, kByteSeconds) += static_cast<double>(held) * seconds;
      if (day == day_of(since)) return;  // Those bytes may be for an allocation that has failed.
      raise_count(at(day, kSharePeak), held);
      raise_count(at(day, kUserPeak), held);
    });
  }

  // The first write through a mapping faults, and that fault sets the file's modification time.
  void* end_word() const { return &static_cast<ProcessHeader*>(untouched_mapping_->address())->end_word; }

  const std::string& path() const { return path_; }
  ProcessFile& file() const { return *static_cast<ProcessFile*>(mapping_->address()); }

 private:
  std::string path_;
  std::optional<KeptLock> lock_;
  std::optional<Mapping> mapping_, untouched_mapping_;
};

unsigned owner_of(const std::string& share_folder) {
  const std::string user = name_of(parent_of(share_folder));
  return parse_number<unsigned>(user.substr(std::min(kUserPrefix.size(), user.size()))).value_or(own_uid());
}

class Recorder {
 public:
  explicit Recorder(const std::vector<std::string>& shares) {
    try {
      folder_ = make_history_folder(shares.back());
      // A share that was made inside a container has the container's uid, which means nothing on the host.
      const std::string& owned = enclosing_container() != nullptr ? shares.front() : shares.back();
      writer.emplace(folder_, shares.back(), owner_of(owned));
    } catch (const std::runtime_error&) {
      return;  // The job matters more than its record.
    }
  }

  // Reading the other processes' files takes a thousandth of the time, or up to a hundredth where that keeps
  // the reading within a second's age. It is always made while this process grows past its own peak. Of two
  // processes that grow at once, at least one sees the other.
  void note_peak() {
    const Bytes own = writer->file().held;
    const Time start = Clock::now();
    if (start >= next_reading_.load() || own > most_at_reading_ + most_at_reading_ / 64) {
      most_at_reading_ = std::max(most_at_reading_.load(), own);
      const Held others = held_by_others(writer->path(), writer->file());
      others_in_share_ = others.in_share;
      others_of_user_ = others.of_user;
      const Duration took = Clock::now() - start;
      next_reading_ = start + std::clamp<Duration>(1s, 100 * took, 1000 * took);
    }
    const Day day = peak_day_ = day_of(WallClock::now());
    raise_count(writer->at(day, kSharePeak), own + others_in_share_);
    raise_count(writer->at(day, kUserPeak), own + others_of_user_);
  }

  void add_time(Count count, Duration time) {
    const WallTime now = WallClock::now();
    writer->add_time(count, time, now);
    if (count == kGpuTime && peak_day_ != day_of(now))
      note_peak();  // A job may work for days without allocating.
  }

  // Merging waits for the disk, so it has a thread of its own, which then ends.
  void start_merging() {
    if (has_merged_.test_and_set() || list_folder(folder_).size() <= kMergeAt) return;
    const auto merge = [](void* self) -> void* {
      auto& recorder = *static_cast<Recorder*>(self);
      try {
        merge_ended(recorder.folder_, WallClock::now());
      } catch (const std::exception&) {
        // The process files stay, and are read as they are.
      }
      recorder.is_merging_ = 0;
      wake_sleepers(recorder.is_merging_);
      return nullptr;
    };
    is_merging_ = 1;
    try {
      start_thread("aliquot-usage", merge, this);
    } catch (const std::runtime_error&) {
      is_merging_ = 0;
    }
  }

  // Without the wait, a series of very short jobs would never finish a merge.
  void finish() {
    writer->add_memory(0, WallClock::now());
    if (is_merging_ != 0) sleep_while(is_merging_, 1, 100ms);
  }

  std::optional<Writer> writer;
  std::atomic<Bytes> swapped{};
  std::atomic<bool> is_parked{};

 private:
  std::string folder_;
  std::atomic<Bytes> others_in_share_{}, others_of_user_{}, most_at_reading_{};
  std::atomic<Day> peak_day_{};
  std::atomic<Time> next_reading_{};
  std::atomic_flag has_merged_;
  std::atomic<std::uint32_t> is_merging_{};
};

constinit Lazy<Recorder> own_recorder;

template <class Action>
void with_recorder(const Action& action) try {
  if (Recorder* recorder = own_recorder.peek(); recorder != nullptr && recorder->writer) action(*recorder);
} catch (const std::exception&) {
  return;  // The job matters more than its record.
}

}  // namespace

void start_recording(const std::vector<std::string>& share_folders) {
  own_recorder.get([&] { return std::make_unique<Recorder>(share_folders); });
  with_recorder([](Recorder& recorder) { recorder.start_merging(); });
  static constinit std::atomic_flag has_exit_handler;
  if (!has_exit_handler.test_and_set())
    std::atexit([] { with_recorder([](Recorder& recorder) { recorder.finish(); }); });
}

void stop_recording_in_child() { own_recorder.abandon(); }

void add_time(Count count, Duration time) {
  if (time > Duration{}) with_recorder([&](Recorder& recorder) { recorder.add_time(count, time); });
}

void add_memory(Bytes change) {
  if (change != 0)
    with_recorder([&](Recorder& recorder) { recorder.writer->add_memory(change, WallClock::now()); });
}

void set_swapped(Bytes swapped) {
  with_recorder([&](Recorder& recorder) {
    const Bytes returned = recorder.swapped.exchange(swapped) - swapped;
    add_memory(returned);
    if (returned > 0) recorder.note_peak();
  });
}

// Only a positive amount is counted, so an offset hides the memory while changes go on adding up.
void set_parked(bool is_parked) {
  with_recorder([&](Recorder& recorder) {
    if (recorder.is_parked.exchange(is_parked) != is_parked) add_memory(is_parked ? -kMostBytes : kMostBytes);
  });
}

void note_peak() {
  with_recorder([&](Recorder& recorder) { recorder.note_peak(); });
}

// The kernel writes a zero to this address as the thread ends, and ignores a failure to do so.
void stamp_end_of_thread() {
  with_recorder([](Recorder& recorder) { syscall(SYS_set_tid_address, recorder.writer->end_word()); });
}

void record_queue_time(const std::string& share_folder, Duration time) try {
  const std::string folder = make_history_folder(share_folder);
  Writer(folder, share_folder, owner_of(share_folder)).add_time(kQueued, time, WallClock::now());
  if (list_folder(folder).size() > kMergeAt) merge_ended(folder, WallClock::now());
} catch (const std::runtime_error&) {
  return;  // The job matters more than its record.
}

// The lock file also keeps a cleaner from deleting the folder, without which no container would start.
std::string make_folder_for_containers(const std::string& user_folder) {
  const std::string folder = user_folder + "/" + kContainersFolderName;
  if (mkdir(folder.c_str(), 0700) == 0) {
    const File lock = File::try_open(merge_lock_in(folder), O_RDWR | O_CREAT | O_EXCL, 0600);
    fchmod(lock.descriptor(), spared_by_cleaner(0666));
  }
  return is_folder_of(folder, own_uid()) && chmod(folder.c_str(), 0777) == 0 ? folder : "";
}

}  // namespace aliquot::history
