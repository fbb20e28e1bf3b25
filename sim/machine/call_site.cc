#include "machine/call_site.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/knobs.h"
#include "machine/machine.h"

namespace sim {
namespace {

struct Variable {
  const char* name;
  bool takes_value;
};

// In the order of CallSite::Fault.
constexpr std::array<Variable, 5> kVariables{{
    {"ALIQUOT_SIM_DELAY", true},
    {"ALIQUOT_SIM_BLOCK", false},
    {"ALIQUOT_SIM_STOP", false},
    {"ALIQUOT_SIM_KILL", false},
    {"ALIQUOT_SIM_FAIL", true},
}};

// FUNCTION[:VALUE][@N[+]], where a FUNCTION that ends in * is a prefix.
struct Rule {
  std::string_view function;
  std::uint64_t value = 0;
  std::uint64_t first = 1;
  bool onwards = true;

  Rule(std::string_view text, const Variable& variable) {
    if (const auto at = text.find('@'); at != std::string_view::npos) {
      onwards = text.ends_with('+');
      first = parse_number(text.substr(at + 1, text.size() - at - (onwards ? 2 : 1)), variable.name);
      text = text.substr(0, at);
    }
    const auto colon = text.find(':');
    if ((colon != std::string_view::npos) != variable.takes_value) {
      die(std::string(variable.name) + ": '" + std::string(text) + "' is not " +
          (variable.takes_value ? "FUNCTION:NUMBER" : "a function's name"));
    }
    if (variable.takes_value) value = parse_number(text.substr(colon + 1), variable.name);
    function = text.substr(0, colon);
  }

  bool covers(std::string_view name, std::uint64_t call) const {
    const bool named = function.ends_with('*') ? name.starts_with(function.substr(0, function.size() - 1))
                                               : name == function;
    return named && (call == first || (onwards && call > first));
  }
};

// A variable that exists at the first call is read at every call, so that a test can arm it later.
bool is_in_use(std::size_t fault) {
  static const auto in_use = [] {
    std::array<bool, kVariables.size()> found{};
    std::transform(kVariables.begin(), kVariables.end(), found.begin(),
                   [](const Variable& variable) { return std::getenv(variable.name) != nullptr; });
    return found;
  }();
  return in_use[fault];
}

void wait_until_unblocked() {
  const Machine* machine = Machine::of_this_process();
  while (machine != nullptr && access((machine->folder() + "/.simulated-unblock").c_str(), F_OK) != 0) {
    std::this_thread::sleep_for(2ms);
  }
}

}  // namespace

CallSite::CallSite(std::string_view function) : function_(function) {
  if (const Machine* machine = Machine::of_this_process()) count_ = &machine->call_count(function);
}

std::optional<int> CallSite::enter() {
  if (count_ != nullptr) count_->fetch_add(1, std::memory_order_relaxed);
  if (const auto delay = fires(kDelay)) std::this_thread::sleep_for(std::chrono::milliseconds(*delay));
  if (fires(kBlock)) wait_until_unblocked();
  if (fires(kStop)) raise(SIGSTOP);
  if (fires(kKill)) raise(SIGKILL);
  if (const auto code = fires(kFail)) return static_cast<int>(*code);
  return std::nullopt;
}

std::optional<std::uint64_t> CallSite::fires(Fault fault) {
  const char* rules = is_in_use(fault) ? std::getenv(kVariables[fault].name) : nullptr;
  if (rules == nullptr) return std::nullopt;
  Tally& tally = tallies_[fault];
  const std::size_t hash = std::hash<std::string_view>()(rules);
  if (tally.rules_hash.exchange(hash) != hash) tally.calls = 0;
  const std::uint64_t call = ++tally.calls;
  for (const auto text : split(rules, ',')) {
    if (const Rule rule(text, kVariables[fault]); rule.covers(function_, call)) return rule.value;
  }
  return std::nullopt;
}

}  // namespace sim
