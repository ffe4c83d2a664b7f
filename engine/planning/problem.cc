#include "engine/planning/problem.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/planning/dense_cost.h"
#include "engine/train/data_files.h"
#include "engine/train/model.h"
#include "io/batches/lanes/lane_slots.h"
#include "kernels/runtime/host_device.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

// What a process takes of a GPU beside our own allocations. A generous guess.
constexpr int64_t kCudaBytes = 1'000'000'000;
// A measurement is rounded up to this, so that a few bytes more do not change a plan.
constexpr int64_t kNcclStepBytes = 500'000'000;
// The host memory for each GPU of an unknown host: what nodes with eight H100s commonly have.
constexpr int64_t kAssumedHostBytes = 250'000'000'000;
// The reader's threads each hold one too. Their number must not change a plan, so this is typical.
constexpr int kStagedBatches = 8;

Budget Share(int64_t bytes, int sharers, std::string_view whose) {
  return {bytes / sharers, Cat(whose, " ", FormatBytes(bytes),
                               sharers > 1 ? Cat(" shared by ", sharers, " ranks") : "")};
}

// A budget that leaves the libraries their room is all ours. One near the card's size or above it
// is taken for the size of the card.
Budget GpuBudget(std::optional<int64_t> asked, Budget card, int64_t nccl) {
  const int64_t reserved = kCudaBytes + nccl;
  if (asked && *asked <= card.bytes - reserved) return {*asked, "cluster.device_memory"};
  if (asked && *asked > card.bytes) card = {*asked, "cluster.device_memory"};
  return {
      std::max<int64_t>(0, card.bytes - reserved),
      Cat(card.source, ", less ", FormatBytes(reserved), " for CUDA", nccl > 0 ? " and NCCL" : "")};
}

// The config's rate, or else the slowest that any rank has found, or else the assumed one.
FoundLink ChooseLink(std::optional<double> asked, std::span<const Site> sites,
                     FoundLink Site::*found, double assumed) {
  if (asked) return {LinkSource::kConfig, *asked * 1e9};
  FoundLink slowest;
  for (const Site& site : sites) {
    const FoundLink& link = site.*found;
    if (link.rate > 0 && (slowest.rate == 0 || link.rate < slowest.rate)) slowest = link;
  }
  return slowest.rate > 0 ? slowest : FoundLink{.rate = assumed};
}

struct ChosenLinks {
  FoundLink inside_node;
  FoundLink between_nodes;
  int nodes = 0;
  int largest_node = 0;
};

ChosenLinks ChooseLinks(const ClusterConfig& config, const Hardware& hardware,
                        std::span<const Site> sites) {
  std::map<int, int> on_node;
  int largest = 0;
  for (const Site& site : sites) largest = std::max(largest, ++on_node[site.node]);
  return {ChooseLink(config.link_inside, sites, &Site::inside_node, hardware.inside_node.rate),
          ChooseLink(config.link_between, sites, &Site::between_nodes,
                     hardware.between_nodes.rate / (hardware.gpu ? 1 : largest)),
          static_cast<int>(on_node.size()), largest};
}

std::string LinkText(const FoundLink& link, const char* where, const char* key) {
  const char* const sources[] = {"a guess", key, "NVLink", "PCIe", "InfiniBand or RoCE",
                                 "Ethernet"};
  return absl::StrFormat("%.3g GB/s %s (%s)", link.rate / 1e9, where,
                         sources[static_cast<int>(link.source)]);
}

}  // namespace

// An evaluation in the middle of an epoch has its reader beside that of training.
int64_t BytesOfReaders(const Config& config, int ranks) {
  int64_t bytes = 0;
  for (const ReadOptions& pass : {TrainingData(config.data), EvaluationData(config.data)}) {
    if (pass.plan == nullptr) continue;
    bytes += ReaderBytes(*pass.plan, pass.shuffle, pass.window_bytes, config.train.batch, ranks);
  }
  return bytes;
}

std::string DescribeLinks(const ClusterConfig& config, const Hardware& hardware,
                          std::span<const Site> sites) {
  const ChosenLinks links = ChooseLinks(config, hardware, sites);
  const std::string inside = LinkText(links.inside_node, "inside its node", "cluster.link_inside");
  const std::string between =
      LinkText(links.between_nodes, "to other nodes", "cluster.link_between");
  return Cat("a rank sends ", links.nodes == 1          ? inside
                              : links.largest_node == 1 ? between
                                                        : Cat(inside, " and ", between));
}

// kPeerInNode follows a report from 8 H100s, https://github.com/NVIDIA/nccl/issues/1685. The other
// figures are guesses, so a run also measures what NCCL takes.
int64_t NcclAllowance(int ranks, int ranks_in_node) {
  constexpr int64_t kCommunicator = 1'000'000'000;
  constexpr int64_t kPeerInNode = 400'000'000;  // Over NVLink each has 32 channels in either way.
  constexpr int64_t kRemotePeer = 20'000'000;   // These share most of their buffers.
  constexpr int64_t kAllRemotePeers = 1'000'000'000;
  if (ranks == 1) return 0;
  return kCommunicator + (ranks_in_node - 1) * kPeerInNode +
         std::min((ranks - ranks_in_node) * kRemotePeer, kAllRemotePeers);
}

Hardware HardwareOf(const Device& device) {
  if (device.kind() == DeviceKind::kCpu) return kCpu;
  return device.description().find(kH200.name) != std::string::npos ? kH200 : kH100;
}

Machine DescribeMachine(const ClusterConfig& config, const Hardware& hardware,
                        std::span<const Site> sites) {
  std::map<int, int> on_node;
  std::map<int, int> on_host;
  std::map<uint64_t, int> on_gpu;
  for (const Site& site : sites) {
    ++on_node[site.node];
    ++on_host[site.host];
    ++on_gpu[site.gpu];
  }
  Machine machine = {.hardware = hardware};
  const ChosenLinks links = ChooseLinks(config, hardware, sites);
  machine.hardware.inside_node.rate = links.inside_node.rate;
  machine.hardware.between_nodes.rate = links.between_nodes.rate;
  for (const Site& site : sites) {
    RankBudget& rank = machine.ranks.emplace_back(RankBudget{.node = site.node});
    if (config.host_memory) {
      rank.host = {*config.host_memory, "cluster.host_memory"};
    } else if (site.host_bytes > 0) {
      rank.host = Share(site.host_bytes, on_host[site.host], "the host's");
    } else {
      rank.host = {kAssumedHostBytes, "a guess, which cluster.host_memory replaces"};
    }
    if (hardware.gpu) {
      const Budget card = Share(site.gpu_bytes, on_gpu[site.gpu], "the GPU's");
      const int64_t allowed = NcclAllowance(static_cast<int>(sites.size()), on_node[site.node]);
      rank.device =
          GpuBudget(config.device_memory, card,
                    site.nccl_bytes > allowed ? RoundUp(site.nccl_bytes, kNcclStepBytes) : allowed);
      machine.link_bytes = [card, asked = config.device_memory,
                            now = rank.device.bytes](int ranks) {
        const int64_t nccl = NcclAllowance(ranks, std::min(ranks, kUsualGpusPerNode));
        return std::max<int64_t>(0, now - GpuBudget(asked, card, nccl).bytes);
      };
    } else {
      rank.device =
          config.device_memory ? Budget{*config.device_memory, "cluster.device_memory"} : rank.host;
    }
  }
  return machine;
}

Workload DescribeWorkload(const Config& config, const Hardware& hardware, DataSample sample) {
  const DType type =
      ChooseType(config.model.precision, hardware.gpu ? DeviceKind::kCuda : DeviceKind::kCpu);
  std::vector<int> weighted;
  for (size_t i = 0; i < config.features.size(); ++i) {
    if (!config.data.spec.features[i].weights_column.empty())
      weighted.push_back(config.features[i].table);
  }
  std::vector<SequenceLoad> sequences;
  sample.sequences.resize(config.features.size());
  for (size_t i = 0; i < config.features.size(); ++i) {
    if (config.features[i].pooling != Pooling::kNone) continue;
    sequences.push_back({config.features[i].table, config.data.spec.features[i].most_ids(),
                         std::move(sample.sequences[i])});
  }
  std::vector<NegativeLoad> negatives;
  for (size_t i = 0; i < config.tasks.size(); ++i) {
    if (config.tasks[i].loss != LossKind::kNextItem) continue;
    const ValueId items = config.model.graph.tasks()[i].match.value().candidate;
    negatives.push_back(
        {config.features[items].table, static_cast<double>(config.tasks[i].negatives)});
  }
  return {.tables = config.tables,
          .pins = config.pins,
          .samples = std::move(sample.tables),
          .twins = config.tables.size() - config.own_tables(),
          .features = config.features,
          .sequences = std::move(sequences),
          .negatives = std::move(negatives),
          .weighted_tables = std::move(weighted),
          .numeric_columns = static_cast<int>(config.data.spec.numeric.size()),
          .evaluation_ids = sample.evaluation_ids,
          .batch = config.train.batch,
          .activations = type,
          .wire = config.cluster.wire_dtype.value_or(type),
          .dense =
              [&config, hardware, type, lengths = std::move(sample.mean_lengths)](int64_t slice) {
                return PriceDenseLayers(config, hardware, type, slice, lengths);
              },
          .batches_in_flight = Model::kBatchesInFlight,
          .resident_batches = kBenchBatches,
          .staged_batches = kStagedBatches,
          .reader_bytes = [&config](int ranks) { return BytesOfReaders(config, ranks); }};
}

}  // namespace shoal
