#pragma once

// The survey in Prometheus's text format. docs/metrics.md lists the series.

#include "monitor/counters.h"

namespace aliquot::monitor {

class Exporter {
 public:
  static constexpr const char* kContentType = "text/plain; version=0.0.4; charset=utf-8";

  // Takes a new survey. A figure that is unknown has no series, so that it is never mistaken for zero.
  std::string scrape();

 private:
  Surveyor surveyor_{Surveyor::Detail::kCudaProcesses};
  Counters counters_;
};

}  // namespace aliquot::monitor
