#include "engine/cluster.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

#include "absl/strings/numbers.h"
#include "kernels/runtime/units.h"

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

// The cores that this rank may use, divided among the ranks that may use them too: threads that
// spin on a shared core slow collectives down a thousandfold.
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
  const char* requested = std::getenv("OMP_NUM_THREADS");
  int threads = 0;
  if (requested != nullptr && absl::SimpleAtoi(requested, &threads) && threads > 0) return threads;
  return std::max(1, cores / std::max(1, sharers));
}

absl::StatusOr<std::unique_ptr<Device>> ChooseDevice(const World& world, DeviceChoice choice,
                                                     int threads, std::string& reason) {
  if (choice == DeviceChoice::kCpu) return OpenCpuDevice(threads);
  const Wait wait(world, "the GPU driver");
  const absl::StatusOr<int> gpus = CountCudaDevices();
  const std::vector<int> counts = world.AllGatherOne(gpus.value_or(0));
  if (choice == DeviceChoice::kAuto && std::ranges::max(counts) == 0) {
    reason = Cat(" (auto: ", gpus.status().message(), ")");
    return OpenCpuDevice(threads);
  }
  if (!gpus.ok()) {
    return BadInput(choice == DeviceChoice::kCuda ? "device is cuda" : "other ranks have a GPU",
                    ", but ", gpus.status().message(), "; --set device=cpu runs on the CPU");
  }
  if (choice == DeviceChoice::kAuto) reason = " (auto: a GPU was found)";
  return OpenCudaDevice(world.local_rank() % *gpus);
}

}  // namespace

absl::StatusOr<Cluster> OpenCluster(const World& world, DeviceChoice choice, Reporter& reporter) {
  Cluster cluster = {.world = world, .threads = ChooseThreads(world, reporter)};
  std::string reason;
  SHOAL_ASSIGN_OR_RETURN(cluster.device,
                         world.Agree(ChooseDevice(world, choice, cluster.threads, reason)));
  reporter.Note(Cat("device: ", cluster.device->description(), reason));
  if (cluster.device->kind() == DeviceKind::kCuda) {
    const std::vector<uint64_t> ids = world.AllGatherOne(cluster.device->gpu_id());
    const size_t gpus = std::set(ids.begin(), ids.end()).size();
    if (gpus < ids.size()) {
      reporter.Note(Cat(ids.size(), " ranks share ", Counted(static_cast<int64_t>(gpus), "GPU"),
                        ": the results are right, but slow"));
    }
  }
  SHOAL_ASSIGN_OR_RETURN(cluster.collectives, OpenCollectives(world, *cluster.device));
  return cluster;
}

}  // namespace shoal
