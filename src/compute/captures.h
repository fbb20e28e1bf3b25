#pragma once

#include <atomic>

namespace aliquot::compute {

// Graph captures in this process that are open, or about to be. While there are none, no stream is
// capturing, and a stream may be queried without invalidating anything.
inline constinit std::atomic<int> open_captures{};

inline bool is_any_capture_open() { return open_captures != 0; }

}  // namespace aliquot::compute
