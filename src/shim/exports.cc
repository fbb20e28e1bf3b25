#include "shim/exports.h"

extern "C" void* aliquot_resolve(unsigned index) {
  using namespace aliquot::shim;
  return target_of_stub(index) = route(name_of_stub(index));
}
