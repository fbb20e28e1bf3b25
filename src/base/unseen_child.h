#pragma once

// How code inside a job starts a process. The host program gets no SIGCHLD and no child to wait for (unless
// it is PID 1 or a subreaper), its fork handlers do not run, and its memory is not copied. The new process
// has a session of its own, default signal settings, and /dev/null for its standard streams.

#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/file.h"

namespace aliquot {

// Returns its PID once the program has started, or throws. `input`, if it is open, becomes the program's
// stdin.
int start_unseen(const std::string& path, std::vector<std::string> words, char* const* environment,
                 const File& input = {});

// Runs a program to its end. The first word is its path. Throws unless the program exits with status 0 in
// time, with the first line that it wrote to stderr.
void run_unseen(std::vector<std::string> words, Duration time_limit);

// For a new process: starts a session, unblocks all signals, and closes every descriptor except the standard
// streams and `kept`. Makes only system calls.
void detach_from_parent(std::span<const int> kept);

}  // namespace aliquot
