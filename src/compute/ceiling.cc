#include "compute/ceiling.h"

#include "base/log.h"

namespace aliquot::compute {
namespace {

// A thread that feeds several GPUs is taken to begin a round whenever it turns to a lower device.
bool is_mid_round(CUdevice device) {
  constexpr int kLongestTurn = 1024;
  static constinit thread_local struct {
    CUdevice device = -1;
    int launches_left = 0;
  } turn;
  const CUdevice previous = std::exchange(turn.device, device);
  if (device != previous && previous >= 0) turn.launches_left = kLongestTurn;
  if (turn.launches_left == 0) return false;
  --turn.launches_left;
  return device >= previous;
}

}  // namespace

void Ceiling::mark(Target target, Entry entry, int launches) {
  // An event of Aliquot's must never enter a graph, even by a way of capturing that it does not know.
  if (!driver::is_running(target.stream)) return;
  Lane::Marked marked = Lane::Marked::kLaneReassigned;
  while ((marked = target.lane->mark(target.key, target.stream, entry, launches)) ==
         Lane::Marked::kLaneReassigned) {
    const std::optional<Target> again = streams_.find(target.stream);
    if (!again) return;
    target = *again;
  }
  if (entry == Entry::kWait) return;
  if (marked == Lane::Marked::kDriverFailed && target.lane->pacer().is_constrained()) {
    complain(
        "the driver would not record an event, so some GPU time is estimated and the job may run slowly");
    target.lane->pacer().assume_busy();
  }
  sampler_.wake();
}

std::optional<Target> Ceiling::mark_tail(CUstream stream) {
  const std::optional<Target> target = sampler_.exiting() ? std::nullopt : streams_.find(stream);
  if (target && target->lane->has_tail()) mark(*target, Entry::kWork, 0);
  return target;
}

CUresult Ceiling::call_blocking(Pacer& pacer, Call call) {
  pacer.begin_blocking_launch();
  const std::unique_ptr<Pacer, void (*)(Pacer*)> ending(&pacer,
                                                        [](Pacer* each) { each->end_blocking_launch(); });
  sampler_.wake();
  return call();
}

bool Ceiling::is_idle() const {
  const driver::RelaxedCapture relaxed;
  bool idle = true;
  streams_.for_each_lane([&](Lane& lane) { idle = idle && !lane.poll() && !lane.poll_tail(); });
  return idle;
}

CUresult Ceiling::run(const Target& target, Call call) {
  if (sampler_.exiting()) return call();
  Pacer& pacer = target.lane->pacer();
  pacer.admit(*target.lane, is_mid_round(pacer.device()), sampler_.exiting());
  const CUresult result = launches_block_ ? call_blocking(pacer, call) : call();
  if (result == CUDA_SUCCESS && !target.lane->try_add_to_tail(target.stream, pacer.tail_rule())) {
    mark(target, Entry::kWork, 1);
  }
  return result;
}

CUresult Ceiling::submit(Entry entry, CUstream stream, Call call) {
  if (entry == Entry::kWork) {
    const std::optional<Target> target = streams_.find(stream);
    return target ? run(*target, call) : call();
  }
  const std::optional<Target> target = mark_tail(stream);
  const CUresult result = call();
  if (result == CUDA_SUCCESS && target) mark(*target, Entry::kWait, 0);
  return result;
}

CUresult Ceiling::begin_capture(CUstream stream, Call call) {
  mark_tail(stream);
  ++open_captures;
  streams_.for_each_lane([](Lane& lane) { lane.drop_tail(); });
  const CUresult result = call();
  if (result != CUDA_SUCCESS) --open_captures;
  return result;
}

// A capture that has failed ends here too, with an error.
CUresult Ceiling::end_capture(CUstream stream, Call call) {
  const bool was_capturing = !driver::is_running(stream);
  const CUresult result = call();
  if (was_capturing && driver::is_running(stream)) --open_captures;
  return result;
}

CUresult Ceiling::destroy_stream(CUstream stream, Call call) {
  mark_tail(stream);
  // Every lane, because one may have been reassigned in the middle of a launch into this stream.
  streams_.for_each_lane([&](Lane& lane) {
    if (lane.tail_stream() == stream) lane.drop_tail();
  });
  streams_.forget_handles();
  const CUresult result = call();
  streams_.forget_handles();
  return result;
}

CUresult Ceiling::around_teardown(FunctionRef<bool(CUcontext)> is_affected, Call call,
                                  FunctionRef<bool(CUresult)> has_ended, std::optional<CUdevice> only_on) {
  std::vector<Lane*> affected;
  streams_.for_each_lane(
      [&](Lane& lane) {
        if (lane.context() != nullptr && is_affected(lane.context())) affected.push_back(&lane);
      },
      only_on);
  for (Lane* lane : affected) lane->suspend();
  streams_.forget_handles();
  const CUresult result = call();
  const bool ended = has_ended(result);
  for (Lane* lane : affected) lane->resume(ended);
  streams_.forget_handles();
  return result;
}

}  // namespace aliquot::compute
