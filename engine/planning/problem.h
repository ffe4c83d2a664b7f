// Puts a config and its cluster in the planner's terms.
#pragma once

#include <span>
#include <vector>

#include "engine/config/config.h"
#include "engine/planning/data_sample.h"
#include "kernels/runtime/device.h"
#include "sharding/planner/machine.h"
#include "sharding/planner/workload.h"

namespace shoal {

// Where a rank runs. Ranks with the same node, or the same GPU, divide its memory.
struct Site {
  int node = 0;
  uint64_t gpu = 0;
  int64_t gpu_bytes = 0;
  int64_t host_bytes = 0;  // 0 if nothing is known of the host.
};

// A GPU whose rates are not known gets those of an H100.
Hardware HardwareOf(const Device& device);

Machine DescribeMachine(const ClusterConfig& config, const Hardware& hardware,
                        std::span<const Site> sites);

// The config must outlive the result.
Workload DescribeWorkload(const Config& config, const Hardware& hardware, DataSample sample);

}  // namespace shoal
