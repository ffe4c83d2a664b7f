#include "kernels/runtime/host/host_memory.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "kernels/runtime/host/cgroups.h"
#include "kernels/runtime/units.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace shoal {
namespace {

namespace fs = std::filesystem;

// ASan knows no bounds of a mapping, so it is given a forbidden page after each.
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kGuardBytes = 4096;
void SetGuard(char* end, bool on) {
  (on ? __asan_poison_memory_region : __asan_unpoison_memory_region)(end, kGuardBytes);
}
#else
constexpr int64_t kGuardBytes = 0;
void SetGuard(char* /*end*/, bool /*on*/) {}
#endif

struct CgroupFiles {
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};
constexpr CgroupFiles kVersion1 = {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
constexpr CgroupFiles kVersion2 = {"memory.max", "memory.current", ""};

std::optional<int64_t> ReadNumber(const fs::path& path) {
  int64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

// The number after the word `wanted`.
std::optional<int64_t> ReadField(const fs::path& path, std::string_view wanted) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (int64_t number = 0; word == wanted && file >> number) return number;
  }
  return std::nullopt;
}

std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

// On GH200 and its like, Linux counts the GPU's memory in /proc/meminfo, as a NUMA node without
// CPUs. CXL and persistent memory make such nodes too, but belong to the host and have a DAX
// device.
void LeaveOutGpuNodes(const fs::path& root, HostMemory& memory) {
  std::set<int64_t> dax_nodes;
  for (const fs::path& device : EntriesOf(root / "sys/bus/dax/devices")) {
    dax_nodes.insert(ReadNumber(device / "target_node").value_or(-1));
  }
  HostMemory of_gpus;
  int64_t of_host = 0;
  for (const fs::path& node : EntriesOf(root / "sys/devices/system/node")) {
    const std::string name = node.filename();
    int64_t number = 0;
    if (!name.starts_with("node") || !absl::SimpleAtoi(name.substr(4), &number)) continue;
    const auto bytes = [&](const char* field) {
      return 1024 * ReadField(node / "meminfo", field).value_or(0);
    };
    if (ReadNumber(node / "cpulist") || dax_nodes.contains(number)) {
      of_host += bytes("MemTotal:");
    } else {
      of_gpus.total += bytes("MemTotal:");
      of_gpus.free += bytes("MemFree:") + bytes("Active(file):") + bytes("Inactive(file):");
    }
  }
  // A container may be shown a smaller /proc/meminfo of its own, which the GPUs are no part of.
  if (of_gpus.total == 0 || of_host == 0 || memory.total <= of_host) return;
  memory = {of_host, std::clamp<int64_t>(memory.free - of_gpus.free, 0, of_host)};
}

void ApplyLimit(const fs::path& group, const CgroupFiles& files, HostMemory& memory) {
  const std::optional<int64_t> limit = ReadNumber(group / files.limit);
  if (!limit) return;
  int64_t used = ReadNumber(group / files.usage).value_or(0);
  for (const char* cache : {"active_file", "inactive_file"}) {
    used -= ReadField(group / "memory.stat", Cat(files.stat_prefix, cache)).value_or(0);
  }
  memory.total = std::min(memory.total, *limit);
  memory.free = std::min(memory.free, *limit - std::clamp<int64_t>(used, 0, *limit));
}

// The node is only a preference, so a failure changes nothing.
void PreferNode(void* pointer, int64_t bytes, int node) {
  constexpr int kMaskBits = 64;
  if (node < 0 || node >= kMaskBits) return;
  const uint64_t mask = uint64_t{1} << node;
  syscall(SYS_mbind, pointer, bytes, MPOL_PREFERRED, &mask, kMaskBits + 1, 0);
}

void TouchPages(void* pointer, int64_t bytes) {
  constexpr int64_t kBytesPerTask = 16 << 20;
  const int64_t page = sysconf(_SC_PAGESIZE);
#pragma omp parallel for schedule(dynamic) if (bytes > kBytesPerTask)
  for (int64_t first = 0; first < bytes; first += kBytesPerTask) {
    for (int64_t i = first; i < std::min(bytes, first + kBytesPerTask); i += page) {
      static_cast<volatile char*>(pointer)[i] = 0;
    }
  }
}

}  // namespace

HostMemory MeasureHostMemory(const fs::path& root) {
  const auto read = [&](const char* name) {
    const std::optional<int64_t> kibibytes = ReadField(root / "proc/meminfo", name);
    return kibibytes ? *kibibytes * 1024 : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  };
  HostMemory memory = {.total = read("MemTotal:"), .free = read("MemAvailable:")};
  LeaveOutGpuNodes(root, memory);
  for (const Cgroup& group : CgroupsOf("memory", root)) {
    ApplyLimit(group.folder, group.is_version_1 ? kVersion1 : kVersion2, memory);
  }
  return memory;
}

void* MapHostMemory(int64_t bytes) {
  void* pointer = mmap(nullptr, bytes + kGuardBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pointer == MAP_FAILED) return nullptr;
  madvise(pointer, bytes, MADV_HUGEPAGE);  // Random rows would otherwise miss the TLB.
  SetGuard(static_cast<char*>(pointer) + bytes, true);
  return pointer;
}

void UnmapHostMemory(void* pointer, int64_t bytes) {
  SetGuard(static_cast<char*>(pointer) + bytes, false);
  munmap(pointer, bytes + kGuardBytes);
}

absl::StatusOr<void*> TakeHostMemory(int64_t bytes, int node, int64_t spare_bytes) {
  constexpr int64_t kBytesPerLook = int64_t{1} << 30;
  HostMemory memory = MeasureHostMemory();
  int64_t taken = 0;
  const auto has_room = [&] { return bytes - taken <= memory.free - spare_bytes; };
  if (char* pointer = has_room() ? static_cast<char*>(MapHostMemory(bytes)) : nullptr) {
    PreferNode(pointer, bytes, node);
    while (has_room()) {
      TouchPages(pointer + taken, std::min(kBytesPerLook, bytes - taken));
      taken += kBytesPerLook;
      if (taken >= bytes) return pointer;
      memory = MeasureHostMemory();
    }
    UnmapHostMemory(pointer, bytes);
  }
  return absl::ResourceExhaustedError(
      Cat("cannot take ", FormatBytes(bytes), " of host memory: of the ", FormatBytes(memory.total),
          " that this process may use, ", FormatBytes(memory.free + taken), " are free, and ",
          FormatBytes(spare_bytes), " must stay so"));
}

}  // namespace shoal
