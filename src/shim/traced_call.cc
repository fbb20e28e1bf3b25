#include "shim/traced_call.h"

#include <vector>

#include "trace/record/writer.h"

// From stubs.inc. Stubs lie in the order of their indexes.
extern "C" {
[[gnu::visibility("hidden")]] extern char aliquot_first_stub[];
[[gnu::visibility("hidden")]] extern char aliquot_first_spare_stub[];
}

namespace aliquot::shim {
namespace {

constexpr size_t kStubSize = 32;

// As many as both architectures pass in registers, and at least 16 more integers' worth of the stack.
constexpr size_t kFloatRegisters = 8;
constexpr size_t kIntegerWords = 24;

constinit thread_local unsigned called_stub = 0;
constinit Lazy<std::vector<Hook>> entry_points;

template <size_t, class Type>
using Each = Type;

// Passes on whatever may be an argument, and so stands in for any signature that returns an error code.
template <class... Arguments>
int record_and_forward(const Arguments... arguments) {
  TracedCall traced(called_stub);
  const int result = reinterpret_cast<int (*)(Arguments...)>(traced.target())(arguments...);
  traced.finish(result);
  return result;
}

template <size_t... floats, size_t... integers>
void* forwarder(std::index_sequence<floats...> /*unused*/, std::index_sequence<integers...> /*unused*/) {
  return reinterpret_cast<void*>(record_and_forward<Each<floats, double>..., Each<integers, long>...>);
}

std::unique_ptr<std::vector<Hook>> list_entry_points() {
  auto all = std::make_unique<std::vector<Hook>>(wrappers().begin(), wrappers().end());
  const unsigned stubs = traced_library.stubs;
  for (unsigned index = 0; index < stubs + traced_library.spare_stubs && *name_of_stub(index) != 0; ++index) {
    all->push_back({name_of_stub(index), index < stubs
                                             ? aliquot_first_stub + index * kStubSize
                                             : aliquot_first_spare_stub + (index - stubs) * kStubSize});
  }
  return all;
}

}  // namespace

// So cuGetProcAddress hands out none of the driver's own addresses.
std::span<const Hook> hooks() { return entry_points.get(list_entry_points); }

TracedCall::TracedCall(unsigned function, const void* arguments)
    : route_(function), recording_(traced_library.schema, function, arguments) {}

TracedCall::TracedCall(unsigned stub)
    : route_(traced_library.schema.functions.size() + stub),
      recording_(traced_library.schema, name_of_stub(stub)) {}

void* TracedCall::target() {
  Route& known = traced_library.routes[route_];
  void* target = known.target.load(std::memory_order_acquire);
  if (target == nullptr) [[unlikely]] {
    const trace::KeptErrno kept;
    const trace::Schema& schema = traced_library.schema;
    const char* name = route_ < schema.functions.size() ? schema.text(schema.functions[route_].name).data()
                                                        : name_of_stub(route_ - schema.functions.size());
    target = route(name);
    known.is_driver = target == traced_library.driver.resolve(name);
    known.target.store(target, std::memory_order_release);
  }
  went_to_driver_ = known.is_driver.load(std::memory_order_relaxed);
  return target;
}

void TracedCall::finish(trace::Number result) {
  const bool is_own_answer = !went_to_driver_ && answer_ != result;
  recording_.finish(result, time_held() - held_before_, is_own_answer && is_refusal(result));
}

}  // namespace aliquot::shim

// It leaves the stub's target empty, so every call comes here and says which function it is.
extern "C" void* aliquot_resolve(unsigned index) {
  using namespace aliquot::shim;
  called_stub = index;
  return forwarder(std::make_index_sequence<kFloatRegisters>(), std::make_index_sequence<kIntegerWords>());
}
