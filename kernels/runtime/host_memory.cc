#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_split.h"
#include "kernels/runtime/device.h"

namespace shoal {

int64_t HostMemoryBytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "0::/path" in version 2, and "4:memory:/path" in version 1.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
    const char* name = fields[1].empty() ? "/memory.max" : "/memory.limit_in_bytes";
    // A parent's limit holds for its children too.
    for (std::filesystem::path group = fields[2];; group = group.parent_path()) {
      std::ifstream file(Cat("/sys/fs/cgroup/", fields[1], group.string(), name));
      if (int64_t limit = 0; file >> limit) bytes = std::min(bytes, limit);
      if (!group.has_relative_path()) break;
    }
  }
  return bytes;
}

}  // namespace shoal
