#include "compute/elastic.h"

#include <algorithm>

namespace aliquot::compute {
namespace {

constexpr Duration kAveragedOver = 1s;
// NVML's figure is of a stretch that ended up to about this long ago.
constexpr Duration kMostLag = 600ms;
// By this much NVML and the meter may differ over the same work.
constexpr double kDisagreement = 0.02;

// Others leave the card free up to the first activity, and are busy from the second.
constexpr double kQuietOthers = 0.05;
constexpr double kBusyOthers = 0.15;

// Others show only while the share has no work on the card, so beside them it leaves itself time to look.
constexpr double kMostInCompany = 0.8;
constexpr double kMostForGuarantee = 0.85;

// While two processes have work, the driver's switches take this part, which NVML need not show as busy.
constexpr double kSwitching = 0.09;
// Each then runs for 45% of the time, less with short queues, and is charged for all of it.
constexpr double kLostInOverlap = 0.6;
// Shares under ceilings fall into step, so their work overlaps far more than by chance.
constexpr double kOverlapPerActivity = 2.5;

// Fractions of the GPU in a second.
constexpr double kRiseSpeed = 0.4;
constexpr double kFallSpeed = 0.8;
constexpr double kPeakFadeSpeed = 0.03;
constexpr Duration kLongestStep = 2 * OthersActivity::kReadEvery;

double ratio(Duration part, Duration whole) { return std::chrono::duration<double>(part) / whole; }

}  // namespace

Duration OthersActivity::own_time_at(Time at) const {
  const auto after = std::ranges::lower_bound(readings_, at, {}, &Reading::at);
  if (after == readings_.begin()) return after->own_time;
  const Reading& before = *(after - 1);
  return before.own_time +
         scaled(after->own_time - before.own_time, ratio(at - before.at, after->at - before.at));
}

Activity OthersActivity::add(const Reading& reading) {
  const Time now = reading.at;
  if (!readings_.empty()) peak_ -= kPeakFadeSpeed * ratio(now - readings_.back().at, 1s);
  readings_.push_back(reading);
  while (readings_.size() > 1 && readings_[1].at <= now - kAveragedOver - kMostLag) readings_.pop_front();

  double card = 0;
  int count = 0;
  Time start = now;
  for (const Reading& each : readings_) {
    if (each.at <= now - kAveragedOver) continue;
    card += each.card;
    ++count;
    start = std::min(start, each.at - kReadEvery);
  }
  card /= count;

  // The lag is unknown, so the share takes the one that explains most. Or it would hide from its own past.
  double own = 0;
  for (Duration lag{}; lag <= kMostLag; lag += kReadEvery)
    own = std::max(own, ratio(own_time_at(now - lag) - own_time_at(start - lag), now - start));
  const double unexplained = card - own - kDisagreement;
  const double most_unexplained = 1 - own - kSwitching * own - kDisagreement;
  const double recent = unexplained > 0 ? unexplained / std::max(most_unexplained, unexplained) : 0;
  peak_ = std::max(peak_, recent);
  return {recent, peak_};
}

double elastic_target(const Terms& terms, const std::optional<Company>& company, bool takes_turns) {
  if (!company) return terms.lowest_ceiling;
  if (!company->is_present) return terms.ceiling;
  const auto bounded = [&](double rate) { return std::clamp(rate, terms.lowest_ceiling, terms.ceiling); };
  // A guarantee is of time that the share really runs, and beside outsiders it is charged for more.
  // The peak counts, because the more the share runs, the less of the others it sees.
  const double overlap = std::min(kOverlapPerActivity * company->activity.peak, 1.0);
  const double needed = takes_turns ? 0 : terms.guarantee / (1 - kLostInOverlap * overlap);
  const double least = bounded(std::min(needed, kMostForGuarantee));
  const double most = std::max(bounded(kMostInCompany), least);
  const double room =
      std::clamp((kBusyOthers - company->activity.recent) / (kBusyOthers - kQuietOthers), 0.0, 1.0);
  return room < 1 ? least + room * (most - least) : most;
}

double elastic_step(double ceiling, double target, Time moved_at, Time now) {
  const double seconds = ratio(now - std::clamp(moved_at, now - kLongestStep, now), 1s);
  return std::clamp(target, ceiling - kFallSpeed * seconds, ceiling + kRiseSpeed * seconds);
}

}  // namespace aliquot::compute
