#pragma once

// Questions about a module that dl_iterate_phdr gives. They take no lock and allocate nothing.

#include <link.h>

#include <algorithm>
#include <span>
#include <string_view>

namespace aliquot {

inline std::span<const ElfW(Phdr)> segments_of(const dl_phdr_info& module) {
  return {module.dlpi_phdr, module.dlpi_phnum};
}

inline bool is_in_module(const void* address, const dl_phdr_info& module) {
  const ElfW(Addr) offset = reinterpret_cast<ElfW(Addr)>(address) - module.dlpi_addr;
  return std::ranges::any_of(segments_of(module), [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
  });
}

// Where the name begins in the module's notes, or null.
inline const char* find_note(const dl_phdr_info& module, std::string_view name) {
  for (const ElfW(Phdr) & segment : segments_of(module)) {
    if (segment.p_type != PT_NOTE) continue;
    const std::string_view notes(reinterpret_cast<const char*>(module.dlpi_addr + segment.p_vaddr),
                                 segment.p_filesz);
    if (const size_t at = notes.find(name); at != std::string_view::npos) return notes.data() + at;
  }
  return nullptr;
}

}  // namespace aliquot
