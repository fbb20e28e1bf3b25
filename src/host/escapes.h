#pragma once

// Programs that start a job somewhere Aliquot's library does not follow.

#include <filesystem>

#include "host/command_words.h"

namespace aliquot {

constexpr std::string_view kDropsPreload = "drops LD_PRELOAD, which loads Aliquot";

// Those that take a value.
constexpr std::string_view kSystemdRunOptions =
    "-u -p -E --unit --property --setenv --slice --description --uid --gid --nice";

// Such a program, asked only for its help or its version.
bool is_harmless_use_of_escape(const std::string& name, Words arguments);

// Throws if the program is one, and these arguments make it start a job.
void refuse_escapes(const std::filesystem::path& program, Words arguments);

[[noreturn]] void refuse_command(std::string_view command, std::string_view cause,
                                 std::string_view right_way);

}  // namespace aliquot
