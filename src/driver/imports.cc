#include "driver/imports.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <span>

#include "base/module.h"

namespace aliquot::driver {
namespace {

using Address = ElfW(Addr);

const ElfW(Phdr) * find_segment(const dl_phdr_info& module, ElfW(Word) type) {
  const auto segments = segments_of(module);
  const auto found = std::ranges::find(segments, type, &ElfW(Phdr)::p_type);
  return found != segments.end() ? &*found : nullptr;
}

void overwrite(const dl_phdr_info& module, Address slot, void* value) {
  const auto page_size = static_cast<Address>(sysconf(_SC_PAGESIZE));
  const Address page = slot / page_size * page_size;
  // The loader makes the whole pages of this segment read-only.
  const auto* relro = find_segment(module, PT_GNU_RELRO);
  const Address start = relro != nullptr ? module.dlpi_addr + relro->p_vaddr : 0;
  const bool is_read_only = relro != nullptr && slot >= start && page + page_size <= start + relro->p_memsz;
  if (is_read_only && mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE) != 0) return;
  __atomic_store_n(reinterpret_cast<void**>(slot), value, __ATOMIC_RELEASE);
  if (is_read_only) mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ);
}

}  // namespace

void replace_import(const void* address, std::string_view name, void* replacement) {
  struct Search {
    const void* address;
    dl_phdr_info module;
  } search{address, {}};
  const auto visit = [](dl_phdr_info* module, size_t /*size*/, void* data) {
    auto& wanted = *static_cast<Search*>(data);
    if (!is_in_module(wanted.address, *module)) return 0;
    wanted.module.dlpi_addr = module->dlpi_addr;
    wanted.module.dlpi_phdr = module->dlpi_phdr;
    wanted.module.dlpi_phnum = module->dlpi_phnum;
    return 1;
  };
  dl_iterate_phdr(visit, &search);
  const dl_phdr_info& module = search.module;
  const auto* dynamic = find_segment(module, PT_DYNAMIC);
  if (dynamic == nullptr) return;

  std::array<Address, DT_JMPREL + 1> values{};
  for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(module.dlpi_addr + dynamic->p_vaddr);
       entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL) values[entry->d_tag] = entry->d_un.d_val;
  }
  // glibc adds the load address to these, and musl does not.
  const auto table = [&](int tag) {
    return values[tag] + (values[tag] < module.dlpi_addr ? module.dlpi_addr : 0);
  };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(table(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(table(DT_STRTAB));
  for (const auto& [start, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
    const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(table(start)),
                                values[size] / sizeof(ElfW(Rela)));
    for (const ElfW(Rela) & relocation : relocations) {
      const auto symbol = ELF64_R_SYM(relocation.r_info);
      if (symbol != 0 && names + symbols[symbol].st_name == name)
        overwrite(module, module.dlpi_addr + relocation.r_offset, replacement);
    }
  }
}

}  // namespace aliquot::driver
