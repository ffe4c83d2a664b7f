// The memory of this host: how much there is, and large pieces of it.
#pragma once

#include <cstdint>
#include <filesystem>

#include "kernels/runtime/status.h"

namespace shoal {

// Memory that is left for the stacks, the readers and MPI.
inline constexpr int64_t kSpareHostBytes = 256'000'000;

// Both figures respect the cgroups of this process, and leave out the memory of GPUs.
struct HostMemory {
  int64_t total = 0;
  int64_t free = 0;  // Includes the page cache, which the kernel gives up on demand.
};

// `root` is the folder that holds proc/ and sys/.
HostMemory MeasureHostMemory(const std::filesystem::path& root = "/");

// Maps zeros on huge pages, which are only taken when first touched. Null on failure.
void* MapHostMemory(int64_t bytes);
void UnmapHostMemory(void* pointer, int64_t bytes);

// Like MapHostMemory, but takes all pages at once, preferring NUMA node `node` unless it is
// negative. Refuses to leave less than `spare_bytes` free, also if others take memory meanwhile:
// Linux would grant it, and then kill the process.
absl::StatusOr<void*> TakeHostMemory(int64_t bytes, int node,
                                     int64_t spare_bytes = kSpareHostBytes);

}  // namespace shoal
