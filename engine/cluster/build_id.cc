#include "engine/cluster/build_id.h"

#include <link.h>

#include <cstdint>
#include <cstring>
#include <span>

#include "absl/strings/escaping.h"
#include "kernels/runtime/host_device.h"

namespace shoal {
namespace {

std::string FindInNotes(const char* notes, size_t bytes, size_t alignment) {
  ElfW(Nhdr) note = {};
  for (size_t at = 0; at + sizeof(note) <= bytes;) {
    std::memcpy(&note, notes + at, sizeof(note));
    const size_t name = at + sizeof(note);
    const size_t value = RoundUp(name + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && std::strcmp(notes + name, ELF_NOTE_GNU) == 0) {
      return absl::BytesToHexString({notes + value, note.n_descsz});
    }
    at = RoundUp(value + note.n_descsz, alignment);
  }
  return "";
}

}  // namespace

const char* ShoalVersion() { return SHOAL_VERSION; }

std::string BuildId() {
  dl_phdr_info program = {};
  // Not always the process's program: this code may be in libshoal, which Python has loaded.
  const auto keep_own = [](dl_phdr_info* object, size_t /*size*/, void* own) {
    const auto here = reinterpret_cast<uintptr_t>(&FindInNotes) - object->dlpi_addr;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || here - segment.p_vaddr >= segment.p_memsz) continue;
      *static_cast<dl_phdr_info*>(own) = *object;
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(keep_own, &program);
  for (const auto& segment : std::span(program.dlpi_phdr, program.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    std::string id = FindInNotes(reinterpret_cast<const char*>(program.dlpi_addr + segment.p_vaddr),
                                 segment.p_memsz, segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return id;
  }
  return "unknown";
}

}  // namespace shoal
