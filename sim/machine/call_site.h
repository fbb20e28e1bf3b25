// What happens on entry to every exported function: it is counted, and suffers any injected fault.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

namespace sim {

// Holds no lock, so it stays usable in a forked child.
class CallSite {
 public:
  explicit CallSite(std::string_view function);

  // Returns the code with which the call must fail, if any.
  std::optional<int> enter();

 private:
  enum Fault { kDelay, kBlock, kStop, kKill, kFail, kFaults };

  struct Tally {
    std::atomic<std::size_t> rules_hash;
    std::atomic<std::uint64_t> calls;
  };

  // If a rule of that fault fires on this call, its value.
  std::optional<std::uint64_t> fires(Fault fault);

  std::string_view function_;
  std::atomic<std::uint64_t>* count_ = nullptr;
  std::array<Tally, kFaults> tallies_{};
};

}  // namespace sim
