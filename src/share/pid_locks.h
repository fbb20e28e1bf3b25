#pragma once

// The PIDs in a share's state are as each process knows itself, which means nothing in another PID namespace.
// So the owner of slot N also holds a traditional lock on byte N of the share's folder, and the kernel tells
// anyone who asks which process that is, by the asker's own numbers.
//
// A process loses such a lock when it closes any descriptor of the folder, so members must never close one.

#include <cstdint>
#include <string>
#include <vector>

namespace aliquot {

// Lasts until the process ends or becomes another program. A failure only leaves the recorded PID.
void announce_pid(const std::string& share_folder, size_t slot);

// Turns recorded PIDs, by slot, into the caller's. A process that it cannot see gets zero. Not for members.
std::vector<std::int32_t> local_pids(const std::string& share_folder, std::vector<std::int32_t> recorded);

// The same for one slot, and safe for members. It changes only PIDs of the share of their container.
std::int32_t pid_for_member(const std::string& share_folder, size_t slot, std::int32_t recorded);

}  // namespace aliquot
