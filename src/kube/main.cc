#include "host/messages.h"

int main() {
  std::fputs("aliquot-node: no mode is built in\n", stderr);
  return aliquot::kOwnErrorStatus;
}
