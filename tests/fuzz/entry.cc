// What libFuzzer calls. It leaves the flags that start with two dashes to the program.

#include <cstdint>
#include <cstdio>

#include "fuzz/target.h"

namespace aliquot::fuzz {
namespace {

const Target* chosen_target = nullptr;

void write_seeds(const std::filesystem::path& corpus) {
  for (const auto& [name, target] : targets()) {
    std::filesystem::create_directories(corpus / name);
    int number = 0;
    for (const std::string& seed : target.seeds())
      std::ofstream(corpus / name / ("seed-" + std::to_string(++number)), std::ios::binary) << seed;
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  const std::string flag = *count > 1 ? (*words)[1] : "", value = flag.substr(flag.find('=') + 1);
  if (flag.starts_with("--write-seeds=")) {
    write_seeds(value);
    std::exit(0);
  }
  if (!flag.starts_with("--target=") || !targets().contains(value)) {
    std::fputs("Usage: fuzzer --write-seeds=FOLDER\n       fuzzer --target=NAME [LIBFUZZER'S ARGUMENTS]\n",
               stderr);
    std::exit(2);
  }
  chosen_target = &targets().at(value);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  chosen_target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace aliquot::fuzz
