#include "engine/cluster/binding.h"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <set>
#include <string>

namespace shoal {

bool IsBoundToOneCore(const World& world) {
  if (world.size() == 1 || std::getenv("SHOAL_BOUND_BY_LAUNCHER") != nullptr) return false;
  cpu_set_t allowed = {};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  if (CPU_COUNT(&allowed) >= sysconf(_SC_NPROCESSORS_ONLN)) return false;
  std::set<std::string> cores;  // A core may have more than one hardware thread.
  for (int cpu = 0; cpu < CPU_SETSIZE && cores.size() < 2; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream file(Cat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    std::string siblings;
    cores.insert(file >> siblings ? siblings : Cat(cpu));
  }
  return cores.size() == 1;
}

}  // namespace shoal
