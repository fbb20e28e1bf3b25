#pragma once

namespace aliquot {

// Starts a detached thread that never takes a signal meant for the program. It has an ordinary priority and
// any CPU, whatever its caller has. Throws if it cannot.
void start_thread(const char* name, void* (*body)(void*), void* argument);

}  // namespace aliquot
