#include "engine/cluster/cluster.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <set>

#include "absl/strings/numbers.h"
#include "engine/cluster/binding.h"
#include "kernels/runtime/host/cpu_threads.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

CpuRights ReadCpuRights(int host) {
  CpuRights rights = {.host = host};
  sched_getaffinity(0, sizeof(rights.cores), &rights.cores);
  const std::vector<CpuQuota> quotas = ReadCpuQuotas();
  std::copy_n(quotas.begin(), std::min(quotas.size(), rights.quotas.size()), rights.quotas.begin());
  return rights;
}

absl::StatusOr<std::unique_ptr<Device>> ChooseDevice(const World& world, DeviceChoice choice,
                                                     int threads, std::string& reason) {
  if (choice == DeviceChoice::kCpu) return OpenCpuDevice(threads);
  const Wait wait(world, "the GPU driver");
  const absl::StatusOr<int> gpus = CountCudaDevices();
  const std::vector<int> counts = world.AllGatherOne(gpus.value_or(0));
  // Whoever has a driver expects a GPU to do the work, so an old one is no reason to take the CPU.
  if (absl::IsFailedPrecondition(gpus.status())) {
    return BadInput(gpus.status().message(), "; --set device=cpu runs on the CPU");
  }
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

int ShareOfCpus(const CpuRights& mine, std::vector<CpuRights> all) {
  std::erase_if(all, [&](const CpuRights& other) { return other.host != mine.host; });
  const auto divide = [&](double cpus, const auto& shares_them) {
    return cpus /
           static_cast<double>(std::max<int64_t>(1, std::ranges::count_if(all, shares_them)));
  };
  double share = divide(CPU_COUNT(&mine.cores), [&](CpuRights other) {
    CPU_AND(&other.cores, &other.cores, &mine.cores);
    return CPU_COUNT(&other.cores) > 0;
  });
  for (const CpuQuota& quota : mine.quotas) {
    if (quota.cpus == 0) break;
    const auto is_under_it = [&](const CpuRights& other) {
      return std::ranges::count(other.quotas, quota.group, &CpuQuota::group) > 0;
    };
    share = std::min(share, divide(quota.cpus, is_under_it));
  }
  return std::max(1, static_cast<int>(share));
}

int CountThreads(const World& world) {
  const CpuRights mine = ReadCpuRights(world.host());
  int threads = ShareOfCpus(mine, world.AllGatherOne(mine));
  if (const char* by_level = std::getenv("OMP_NUM_THREADS")) {
    const std::string outermost(by_level, std::strcspn(by_level, ","));
    if (int asked = 0; absl::SimpleAtoi(outermost, &asked) && asked > 0) threads = asked;
  }
  return threads;
}

int ChooseThreads(const World& world, Reporter& reporter) {
  const int threads = CountThreads(world);
  if (IsBoundToOneCore(world)) {
    reporter.Note("hint: this rank is bound to one core; mpirun --bind-to none lifts that");
  }
  return GrantedThreads(threads);
}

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
  cluster.nccl_bytes = cluster.collectives->device_bytes();
  return cluster;
}

}  // namespace shoal
