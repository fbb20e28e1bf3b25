#include "machine/schedule.h"

#include <algorithm>
#include <utility>

namespace sim {
namespace {

using Phase = Lane::Phase;

bool wants_gpu(const Lane& lane) {
  return !lane.is_paused &&
         (lane.phase == Phase::kArrive || lane.phase == Phase::kSpin || lane.phase == Phase::kRun);
}

}  // namespace

void Meter::add(Nanos from, Nanos to) {
  total_ += to - from;
  while (from < to) {
    const std::int64_t window = from / kWindow;
    if (window != window_) {
      previous_ = window == window_ + 1 ? current_ : 0ns;
      current_ = 0ns;
      window_ = window;
    }
    const Nanos end = std::min(to, (window + 1) * kWindow);
    current_ += end - from;
    from = end;
  }
}

unsigned Meter::percent(Nanos now) const {
  const std::int64_t age = now / kWindow - window_;
  if (age > 1) return 0;
  return static_cast<unsigned>(((age == 0 ? previous_ : current_) * 100 + kWindow / 2) / kWindow);
}

const Lane* Schedule::find(std::uint32_t stream) const {
  for (const Lane& lane : lanes) {
    if (lane.stream == stream) return &lane;
  }
  return nullptr;
}

bool Schedule::has_finished(std::uint32_t stream, std::uint64_t count) const {
  const Lane* lane = find(stream);
  return lane == nullptr || lane->done >= count;
}

Meter Schedule::busy(std::uint64_t serial, int gpu) const {
  for (const Client& client : clients) {
    if (client.owner.serial == serial && client.gpu == gpu) return client.busy;
  }
  return {};
}

void Engine::run_until(Nanos time) {
  settle();
  while (schedule_.time < time) step(time);
}

void Engine::step(Nanos limit) {
  Nanos next = limit;
  for (const Slicer& slicer : schedule_.slicers) {
    if (slicer.contended) next = std::min(next, slicer.turn_ends);
  }
  for (const Lane& lane : schedule_.lanes) {
    if (lane.phase == Phase::kTimer) {
      next = std::min(next, lane.ready_at);
    } else if (wants_gpu(lane) && start_of(lane) > schedule_.time) {
      next = std::min(next, start_of(lane));
    } else if (lane.phase == Phase::kRun && is_served(lane)) {
      next = std::min(next, schedule_.time + lane.left);
    }
  }
  next = std::max(next, schedule_.time + 1ns);

  std::array<bool, kGpus> is_busy{};
  std::vector<std::pair<std::uint64_t, int>> credited;
  for (Lane& lane : schedule_.lanes) {
    if (!is_served(lane)) continue;
    if (lane.phase == Phase::kRun) lane.left -= next - schedule_.time;
    if (!std::exchange(is_busy[lane.gpu], true)) schedule_.slicers[lane.gpu].busy.add(schedule_.time, next);
    const std::pair client(lane.owner.serial, lane.gpu);
    if (std::ranges::find(credited, client) != credited.end()) continue;
    credited.push_back(client);
    credit(lane, next);
  }
  schedule_.time = next;
  settle();
}

void Engine::submit(const Lane& lane) {
  for (Lane& active : schedule_.lanes) {
    if (active.stream != lane.stream) continue;
    active.submitted = lane.submitted;
    return;
  }
  begin(schedule_.lanes.emplace_back(lane), true);
  settle();
}

void Engine::open_gate(std::uint32_t stream) {
  for (Lane& lane : schedule_.lanes) {
    if (lane.stream != stream || lane.phase != Phase::kGate) continue;
    lane.phase = Phase::kTimer;
    lane.ready_at = schedule_.time;
  }
  settle();
}

void Engine::set_paused(std::uint32_t stream, bool is_paused) {
  for (Lane& lane : schedule_.lanes) {
    if (lane.stream == stream) lane.is_paused = is_paused;
  }
  settle();
}

// With a stale schedule this may be a reused Op. The result is then thrown away, but must be in bounds.
Op& Engine::head_of(const Lane& lane) const { return tables_[lane.owner.slot][lane.head % kOpsPerProcess]; }

Nanos Engine::start_of(const Lane& lane) const {
  return std::max(lane.ready_at, schedule_.slicers[lane.gpu].resumes_at);
}

bool Engine::is_served(const Lane& lane) const {
  return wants_gpu(lane) && schedule_.slicers[lane.gpu].holder == lane.owner.party() &&
         start_of(lane) <= schedule_.time;
}

bool Engine::is_over(const Lane& lane) const {
  switch (lane.phase) {
    case Phase::kTimer:
      return lane.ready_at <= schedule_.time;
    case Phase::kAwait:
      return schedule_.has_finished(head_of(lane).step.subject, head_of(lane).step.count);
    case Phase::kRun:
      return lane.left <= 0ns;
    default:
      return false;
  }
}

void Engine::begin(Lane& lane, bool was_idle) {
  const Step step = head_of(lane).step;
  switch (step.kind) {
    case OpKind::kKernel:
    case OpKind::kMeet:
      lane.phase = step.kind == OpKind::kMeet ? Phase::kArrive : Phase::kRun;
      lane.left = std::max(step.duration, kShortestKernel);
      lane.ready_at = schedule_.time + (was_idle ? kLaunchLatency : kKernelGap);
      break;
    case OpKind::kDelay:
      lane.phase = Phase::kTimer;
      lane.ready_at = schedule_.time + step.duration + (was_idle ? kEventLatency : 0ns);
      break;
    case OpKind::kAwait:
      lane.phase = Phase::kAwait;
      break;
    case OpKind::kGate:
      lane.phase = Phase::kGate;
      break;
  }
}

void Engine::finish(Lane& lane) {
  Op& op = head_of(lane);
  if (mode_ == Mode::kReal) {
    std::int64_t tag = unfinished_tag(lane.stream, lane.done);
    op.finished.compare_exchange_strong(tag, schedule_.time.count());
  }
  if (++lane.done == lane.submitted) return;
  lane.head = op.next;
  begin(lane, false);
}

// Streams are ordered, so a plain barrier pairs the n-th meets of a group's participants.
void Engine::arrive(Lane& lane) {
  lane.phase = Phase::kSpin;
  const Step meet = head_of(lane).step;
  const auto is_waiting = [&](const Lane& other) {
    return other.phase == Phase::kSpin && head_of(other).step.subject == meet.subject;
  };
  const auto waiting = std::count_if(schedule_.lanes.begin(), schedule_.lanes.end(), is_waiting);
  if (static_cast<std::uint64_t>(waiting) < meet.count) return;
  for (Lane& other : schedule_.lanes) {
    if (is_waiting(other)) other.phase = Phase::kRun;
  }
}

void Engine::arbitrate(int gpu) {
  Slicer& slicer = schedule_.slicers[gpu];
  bool holder_has_work = false;
  std::uint64_t rival = 0;
  for (const Lane& lane : schedule_.lanes) {
    if (lane.gpu != gpu || !wants_gpu(lane)) continue;
    const std::uint64_t party = lane.owner.party();
    if (party == slicer.holder) {
      holder_has_work = true;
    } else if (rival == 0 || party - slicer.holder < rival - slicer.holder) {
      rival = party;  // The subtraction wraps, which makes the order a round robin.
    }
  }
  slicer.contended = rival != 0;
  const Nanos overdue = schedule_.time - slicer.turn_ends;
  if (rival == 0) {
    if (overdue >= 0ns) slicer.turn_ends += (overdue / kTurn + 1) * kTurn;
  } else if (!holder_has_work || overdue >= 0ns) {
    slicer.resumes_at = schedule_.time + (slicer.holder != 0 ? kSwitch : 0ns);
    slicer.turn_ends = slicer.resumes_at + kTurn;
    slicer.holder = rival;
  }
}

// Does everything that takes no time.
void Engine::settle() {
  for (bool changed = true; changed;) {
    changed = false;
    for (Lane& lane : schedule_.lanes) {
      while (lane.done < lane.submitted && is_over(lane)) {
        finish(lane);
        changed = true;
      }
    }
  }
  std::erase_if(schedule_.lanes, [](const Lane& lane) { return lane.done == lane.submitted; });
  for (int gpu = 0; gpu < kGpus; ++gpu) arbitrate(gpu);
  for (Lane& lane : schedule_.lanes) {
    if (lane.phase == Phase::kArrive && is_served(lane)) arrive(lane);
  }
}

void Engine::credit(const Lane& lane, Nanos until) {
  auto& clients = schedule_.clients;
  auto client = std::find_if(clients.begin(), clients.end(), [&](const Client& each) {
    return each.owner.serial == lane.owner.serial && each.gpu == lane.gpu;
  });
  if (client == clients.end()) client = clients.insert(client, {lane.owner, lane.gpu, {}});
  client->busy.add(schedule_.time, until);
}

}  // namespace sim
