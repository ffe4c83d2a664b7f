#include "engine/planning/find_links.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <map>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "kernels/dense/tensor_ops.h"
#if SHOAL_HAS_CUDA
#include "kernels/runtime/cuda/shared_library.h"
#endif

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr int kNvlinkCapability = 2;  // NVML_P2P_CAPS_INDEX_NVLINK
constexpr int kPeerStatusOk = 0;      // NVML_P2P_STATUS_OK
// Assumed, for GPUs that all send at once through their host's PCIe bridges.
constexpr double kPcieRate = 20e9;
// The share of a port's nominal rate that collectives are assumed to reach.
constexpr double kPortEfficiency = 0.8;
constexpr double kFastestPortBits = 1e14;  // A driver that reports more is not believed.

// NVML spells the 16 bytes that Device::gpu_id() hashes as "GPU-" and groups of hex digits.
std::optional<uint64_t> GpuIdOf(const Nvml& nvml, Nvml::Gpu gpu) {
  std::array<char, 96> text = {};
  if (nvml.uuid(gpu, text.data(), text.size() - 1) != 0) return std::nullopt;
  const std::string hex = absl::StrReplaceAll(text.data(), {{"GPU", ""}, {"-", ""}});
  if (hex.size() != 32 || !std::ranges::all_of(hex, absl::ascii_isxdigit)) return std::nullopt;
  return HashName(absl::HexStringToBytes(hex));
}

FoundLink AskNvml([[maybe_unused]] std::span<const uint64_t> gpus,
                  [[maybe_unused]] const Hardware& hardware) {
#if SHOAL_HAS_CUDA
  SharedLibrary library("libnvidia-ml.so.1");
  Nvml nvml;
  int (*start)() = nullptr;
  int (*stop)() = nullptr;
  library.Find("nvmlInit_v2", start);
  library.Find("nvmlShutdown", stop);
  library.Find("nvmlDeviceGetCount_v2", nvml.count);
  library.Find("nvmlDeviceGetHandleByIndex_v2", nvml.handle);
  library.Find("nvmlDeviceGetUUID", nvml.uuid);
  library.Find("nvmlDeviceGetP2PStatus", nvml.peer_status);
  if (!library.status().ok() || start() != 0) return {};
  const FoundLink link = FindGpuLink(nvml, gpus, hardware);
  stop();  // NVML counts its users, so NCCL keeps it.
  return link;
#else
  return {};
#endif
}

std::vector<fs::path> SysfsEntries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

std::string FirstWordOf(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// Adds the bytes a second of a port whose file opens with a number of `unit` bits a second.
void AddPort(const fs::path& file, double unit, std::vector<double>& ports) {
  double rate = 0;
  if (absl::SimpleAtod(FirstWordOf(file), &rate) && rate > 0 && rate * unit < kFastestPortBits) {
    ports.push_back(rate * unit / 8);
  }
}

}  // namespace

FoundLink FindGpuLink(const Nvml& nvml, std::span<const uint64_t> gpus, const Hardware& hardware) {
  unsigned count = 0;
  if (nvml.count(&count) != 0) return {};
  std::map<uint64_t, Nvml::Gpu> handles;
  for (unsigned index = 0; index < count; ++index) {
    Nvml::Gpu gpu = nullptr;
    if (nvml.handle(index, &gpu) != 0) continue;  // It may be another user's.
    if (const std::optional<uint64_t> id = GpuIdOf(nvml, gpu)) handles[*id] = gpu;
  }
  FoundLink link;
  for (const uint64_t from : gpus) {
    for (const uint64_t to : gpus) {
      if (from >= to) continue;
      int status = kPeerStatusOk;
      if (!handles.contains(from) || !handles.contains(to) ||
          nvml.peer_status(handles[from], handles[to], kNvlinkCapability, &status) != 0) {
        return {};
      }
      if (status != kPeerStatusOk) return {LinkSource::kPcie, kPcieRate};
      link = {LinkSource::kNvlink, hardware.inside_node.rate};
    }
  }
  return link;
}

FoundLink FindNetworkLink(const fs::path& classes, int ranks_on_host, bool gpu) {
  std::vector<double> ports;
  for (const fs::path& adapter : SysfsEntries(classes / "infiniband")) {
    for (const fs::path& port : SysfsEntries(adapter / "ports")) {
      if (FirstWordOf(port / "state") == "4:") AddPort(port / "rate", 1e9, ports);  // "4: ACTIVE"
    }
  }
  const bool rdma = !ports.empty();
  for (const fs::path& interface : rdma ? std::vector<fs::path>() : SysfsEntries(classes / "net")) {
    // A virtual interface has no device, and makes its speed up.
    std::error_code ignored;
    if (fs::exists(interface / "device", ignored) && FirstWordOf(interface / "operstate") == "up") {
      AddPort(interface / "speed", 1e6, ports);
    }
  }
  if (ports.empty()) return {};
  // NCCL gives each GPU its nearest RDMA port. Otherwise the ranks are taken to share the fastest.
  std::ranges::sort(ports, std::greater());
  ports.resize(std::min<size_t>(ports.size(), rdma && gpu ? ranks_on_host : 1));
  return {rdma ? LinkSource::kRdma : LinkSource::kEthernet,
          kPortEfficiency * std::reduce(ports.begin(), ports.end()) / ranks_on_host};
}

std::vector<Site> GatherSites(const World& world, const Hardware& hardware, Site mine) {
  const Topology& topology = world.topology();
  mine.node = topology.node_of(world.rank());
  mine.host = world.host();
  const std::vector<Site> sites = world.AllGatherOne(mine);
  const std::vector<int>& members = topology.members(mine.node);
  if (world.size() > 1 && world.rank() == members.front()) {
    const Wait wait(world, "the drivers to describe the links");
    std::vector<uint64_t> gpus;
    for (const int rank : members) gpus.push_back(sites[rank].gpu);
    if (hardware.gpu && gpus.size() > 1) mine.inside_node = AskNvml(gpus, hardware);
    const auto on_host = static_cast<int>(std::ranges::count(sites, mine.host, &Site::host));
    if (topology.nodes() > 1)
      mine.between_nodes = FindNetworkLink("/sys/class", on_host, hardware.gpu);
  }
  return world.AllGatherOne(mine);
}

}  // namespace shoal
