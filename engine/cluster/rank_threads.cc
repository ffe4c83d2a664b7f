#include "engine/cluster/rank_threads.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>

#include "absl/strings/numbers.h"

namespace shoal {
namespace {

// Whether the rank may use one core of several. That core may have more than one hardware thread.
bool IsBoundToOneCore(const cpu_set_t& allowed) {
  if (CPU_COUNT(&allowed) >= sysconf(_SC_NPROCESSORS_ONLN)) return false;
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE && cores.size() < 2; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream file(Cat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    std::string siblings;
    cores.insert(file >> siblings ? siblings : Cat(cpu));
  }
  return cores.size() == 1;
}

}  // namespace

int ChooseThreads(const World& world, Reporter& reporter) {
  struct Binding {
    int host;
    cpu_set_t cores;
  };
  Binding mine = {.host = world.host()};
  sched_getaffinity(0, sizeof(mine.cores), &mine.cores);
  int sharers = 0;
  for (Binding other : world.AllGatherOne(mine)) {
    CPU_AND(&other.cores, &other.cores, &mine.cores);
    if (other.host == mine.host && CPU_COUNT(&other.cores) > 0) ++sharers;
  }
  const int cores = CPU_COUNT(&mine.cores);
  if (world.size() > 1 && IsBoundToOneCore(mine.cores) &&
      std::getenv("SHOAL_BOUND_BY_LAUNCHER") == nullptr) {
    reporter.Note("hint: this rank is bound to one core; mpirun --bind-to none lifts that");
  }
  if (const char* by_level = std::getenv("OMP_NUM_THREADS")) {
    const std::string outermost(by_level, std::strcspn(by_level, ","));
    if (int threads = 0; absl::SimpleAtoi(outermost, &threads) && threads > 0) return threads;
  }
  return std::max(1, cores / std::max(1, sharers));
}

}  // namespace shoal
