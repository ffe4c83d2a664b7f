#include "engine/cluster/build_id.h"

#include <link.h>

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
  const auto keep_first = [](dl_phdr_info* object, size_t /*size*/, void* first) {
    *static_cast<dl_phdr_info*>(first) = *object;  // The program comes before its libraries.
    return 1;
  };
  dl_iterate_phdr(keep_first, &program);
  for (const auto& segment : std::span(program.dlpi_phdr, program.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    std::string id = FindInNotes(reinterpret_cast<const char*>(program.dlpi_addr + segment.p_vaddr),
                                 segment.p_memsz, segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return id;
  }
  return "unknown";
}

}  // namespace shoal
