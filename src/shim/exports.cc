#include "shim/forwarding.h"

namespace aliquot::shim {
namespace {

constinit thread_local unsigned called_stub = 0;

template <class... Arguments>
struct GatedStub {
  static long call(const Arguments... arguments) {
    const unsigned index = called_stub;
    const Passage passage(name_of_stub(index));
    void* target = passage ? target_of_stub(index).load() : passage.instead();
    if (target == nullptr) target = target_of_stub(index) = route(name_of_stub(index));
    return reinterpret_cast<long (*)(Arguments...)>(target)(arguments...);
  }
};

}  // namespace
}  // namespace aliquot::shim

extern "C" void* aliquot_resolve(unsigned index) {
  aliquot::shim::called_stub = index;
  return aliquot::shim::for_any_signature<aliquot::shim::GatedStub>();
}
