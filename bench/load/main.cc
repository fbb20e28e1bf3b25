// The load of bench/compare.py: an ordinary program on the driver API. It reads orders, one on each line, and
// answers each with a marked line of JSON, since a launcher may write to the same stream.

#include <iostream>
#include <optional>
#include <sstream>

#include "load/orders.h"

namespace load {
namespace {

template <class Value>
Value next(std::istream& words) {
  Value value{};
  if (!(words >> value)) throw std::runtime_error("the order is incomplete");
  return value;
}

Kernel next_kernel(std::istream& words) { return {next<unsigned>(words), next<unsigned>(words)}; }

Json obey(std::istream& words, std::optional<Gpu>& gpu) {
  const auto order = next<std::string>(words);
  if (order == "card") return describe_card(next<std::string>(words));
  if (order == "processes") return list_processes(next<std::string>(words));

  if (!gpu) gpu.emplace();
  if (order == "start") return object({});
  CUDA(cuStreamSynchronize, gpu->stream());
  if (order == "identify")
    return object({{"uuid", text(gpu->uuid())}, {"multiprocessors", number(gpu->multiprocessors())}});
  if (order == "take") {
    const auto route = next<std::string>(words);
    return take(*gpu, route, next<std::size_t>(words));
  }

  const auto seconds = next<double>(words);
  if (order == "rest") return rest(seconds);
  if (order == "calibrate") return calibrate(*gpu, next_kernel(words), seconds);
  if (order == "work") {
    return work(*gpu, {seconds, next_kernel(words), next<unsigned>(words), next<unsigned>(words),
                       next<double>(words)});
  }
  if (order != "time") throw std::runtime_error("there is no order " + order);
  const auto call = next<std::string>(words);
  return time_call(*gpu, call, next<unsigned>(words), seconds);
}

Json answer(const std::string& line, std::optional<Gpu>& gpu) {
  try {
    std::istringstream words(line);
    return obey(words, gpu);
  } catch (const std::exception& error) {
    return object({{"error", text(error.what())}});
  }
}

}  // namespace
}  // namespace load

int main() {
  std::optional<load::Gpu> gpu;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << "@answer " + load::answer(line, gpu) + '\n' << std::flush;
}
