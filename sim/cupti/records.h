// The simulated CUPTI's activity records, from the submission of work to the buffer that the client gets.
#pragma once

#include <cupti_activity.h>
#include <cupti_version.h>

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/tools.h"

namespace sim::cupti {

// Zero for a kind that is never made.
std::size_t size_of(CUpti_ActivityKind kind);

class Records {
 public:
  void set_clock(CUpti_TimestampCallbackFunc clock);
  void set_client(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete);
  void enable(CUpti_ActivityKind kind, bool is_on);

  std::uint64_t submit(const Activity& activity, std::uint32_t correlation);
  void finish(std::uint64_t submitted, Nanos start, Nanos end);
  // A forced flush also gives the records of unfinished work, without times.
  void flush(bool is_forced);
  std::size_t take_dropped();

 private:
  struct Pending {
    Activity activity;
    std::uint32_t correlation;
  };

  struct Buffer {
    std::uint8_t* start = nullptr;
    std::size_t size = 0;
    std::size_t filled = 0;
  };

  void write(const Pending& work, std::uint64_t start, std::uint64_t end);
  template <class Record>
  void store(const Record& record);

  std::mutex mutex_;
  CUpti_TimestampCallbackFunc clock_ = nullptr;
  CUpti_BuffersCallbackRequestFunc request_ = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete_ = nullptr;
  std::map<CUpti_ActivityKind, bool> is_enabled_;
  std::set<std::string> names_;
  std::map<std::uint64_t, Pending> pending_;
  std::vector<Buffer> buffers_;
  std::uint64_t submitted_ = 0;
  std::uint64_t stored_ = 0;
  std::size_t dropped_ = 0;
};

}  // namespace sim::cupti
