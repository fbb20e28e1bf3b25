#pragma once

#include "container/specification.h"
#include "host/cards.h"
#include "host/share_editor.h"

namespace aliquot::container {

// Finds what a share's containers need of this machine. Throws, with the cause, if something is missing.
Ingredients gather(const StateFolder& state, const ShareName& share, const Limits& limits,
                   const Machine& machine);

// No container starts in a share before this. It lets every user write the share's state.
void admit_containers(const ShareEditor& editor, const ShareName& share);

// The driver's two libraries, and those beside them that CUDA and the video APIs load. `version` is for a
// driver whose files do not tell theirs.
std::vector<DriverLibrary> driver_libraries(const std::filesystem::path& cuda,
                                            const std::filesystem::path& nvml, const std::string& version);

}  // namespace aliquot::container
