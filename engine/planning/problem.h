// Puts a config and its cluster in the planner's terms.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "kernels/runtime/device.h"
#include "sharding/planner/cost/machine.h"
#include "sharding/planner/cost/workload.h"

namespace shoal {

// A bounded sample of the training data's ids, the same for a config and its files every time.
struct DataSample {
  std::vector<TableSample> tables;
  int64_t records = 0;
  double evaluation_ids = 1;  // See Workload.
  absl::Status status;        // A bad record ends the sample, which keeps those before it.
  // By feature, if there are records. The first is empty for a pooled feature.
  std::vector<TableSample> sequences;
  std::vector<double> mean_lengths;
};

// Draws from the start of the data, shuffled by the seed. The files must be pinned.
DataSample SampleData(const Config& config);

enum class LinkSource { kAssumed, kConfig, kNvlink, kPcie, kRdma, kEthernet };

struct FoundLink {
  LinkSource source = LinkSource::kAssumed;
  double rate = 0;  // As in Link; 0 if nothing was found.
};

// Where a rank runs. Ranks with the same host, or the same GPU, divide its memory.
struct Site {
  int node = 0;  // Ranks with the same node have the faster links between them.
  int host = node;
  uint64_t gpu = 0;
  int64_t gpu_bytes = 0;
  int64_t host_bytes = 0;  // 0 if nothing is known of the host.
  int64_t nccl_bytes = 0;  // Measured; 0 if NCCL has not connected these ranks.
  FoundLink inside_node;
  FoundLink between_nodes;
};

// The benchmark keeps this many batches on the device, so that the L2 cache cannot hold their rows.
// Every plan leaves room for them, since the benchmark must follow the same plan as training.
inline constexpr int kBenchBatches = 16;

// The host memory that a rank's readers take.
int64_t BytesOfReaders(const Config& config, int ranks);

// The GPU memory that a plan leaves to NCCL on each rank, unless a run measures more.
int64_t NcclAllowance(int ranks, int ranks_in_node);

// A GPU whose rates are not known gets those of an H100.
Hardware HardwareOf(const Device& device);

Machine DescribeMachine(const ClusterConfig& config, const Hardware& hardware,
                        std::span<const Site> sites);

// The links that DescribeMachine takes, and how they are known, in words.
std::string DescribeLinks(const ClusterConfig& config, const Hardware& hardware,
                          std::span<const Site> sites);

// The config must outlive the result.
Workload DescribeWorkload(const Config& config, const Hardware& hardware, DataSample sample);

}  // namespace shoal
