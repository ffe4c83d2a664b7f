// The cluster that a plan is made for: how fast a rank is, and how much memory each may use.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "sharding/collectives/topology.h"

namespace shoal {

// The most that the planner suggests, or is asked about without running on them.
inline constexpr int kMostPlannedRanks = 4096;

// What a cluster is taken to have unless it is there to be looked at.
inline constexpr int kUsualGpusPerNode = 8;

struct Link {
  double rate = 0;     // Bytes a second that each rank sends and receives, while all of them do.
  double latency = 0;  // Seconds that a collective takes however small it is.
};

// Fixed numbers, never timed on the spot, so that a plan repeats.
struct Hardware {
  std::string_view name;
  bool gpu = true;
  int multiprocessors = 0;  // Those of a Hopper GPU, whose fused kernels the plan assumes.
  int64_t memory = 0;       // A GPU's memory, in bytes.

  double bf16_flops = 0;  // These three are the rates of a large product.
  double fp32_flops = 0;
  double fp8_flops = 0;
  double memory_rate = 0;   // Bytes a second, read or written.
  double row_rate = 0;      // Bytes a second, for random rows that are read and written back.
  double cache_rate = 0;    // Bytes a second, for what was read a moment ago.
  double cached_bytes = 0;  // How much of a dense kernel's traffic goes at that rate.
  double launch = 0;        // Seconds to start a kernel and let its last threads end.
  double chained = 0;       // Seconds for an update of a row that must wait for the one before.

  double bus_read_rate = 0;  // Bytes a second, reading random rows in host memory.
  double bus_swap_rate = 0;  // Bytes a second both ways, when as many rows are written back.

  Link inside_node;
  Link between_nodes;  // A GPU has a port of its own. The ranks of a CPU node share one.
};

// The devices' rates are fitted to timings of single kernels and phases. The links' are assumed:
// 80% of NVLink's 450 GB/s, and of a 400 Gbit/s port for each GPU.
inline constexpr Hardware kH200 = {.name = "H200",
                                   .multiprocessors = 132,
                                   .memory = 150'000'000'000,
                                   .bf16_flops = 750e12,
                                   .fp32_flops = 50e12,
                                   .fp8_flops = 1200e12,
                                   .memory_rate = 4.3e12,
                                   .row_rate = 3.4e12,
                                   .cache_rate = 12e12,
                                   .cached_bytes = 10e6,
                                   .launch = 5e-6,
                                   .chained = 170e-9,
                                   .bus_read_rate = 18e9,
                                   .bus_swap_rate = 35e9,
                                   .inside_node = {360e9, 15e-6},
                                   .between_nodes = {40e9, 50e-6}};

// The H200's chip, with less and slower memory.
inline constexpr Hardware kH100 = [] {
  Hardware card = kH200;
  card.name = "H100";
  card.memory = 85'000'000'000;
  card.memory_rate /= 1.4;
  card.row_rate /= 1.4;
  return card;
}();

// Two Ice Lake cores a rank, shared memory inside a node and 10 Gbit/s for a rank that has its
// node's port to itself.
inline constexpr Hardware kCpu = {.name = "CPU",
                                  .gpu = false,
                                  .bf16_flops = 120e9,
                                  .fp32_flops = 120e9,
                                  .fp8_flops = 120e9,
                                  .memory_rate = 8e9,
                                  .row_rate = 8e9,
                                  .cache_rate = 25e9,
                                  .launch = 2e-6,
                                  .chained = 20e-9,
                                  .bus_read_rate = 8e9,
                                  .bus_swap_rate = 8e9,
                                  .inside_node = {4e9, 5e-6},
                                  .between_nodes = {1e9, 100e-6}};

struct Budget {
  int64_t bytes = 0;
  std::string source;  // Tells the user where the number comes from.
};

struct RankBudget {
  int node = 0;
  Budget device;  // For our own allocations, so without CUDA's and NCCL's.
  Budget host;    // On the CPU, the device's bytes count against this too.
};

struct Machine {
  Hardware hardware;
  std::vector<RankBudget> ranks;
  // What a rank would lose of its device budget if the cluster grew to this many.
  std::function<int64_t(int ranks)> link_bytes = [](int /*ranks*/) { return 0; };

  int size() const { return static_cast<int>(ranks.size()); }
  Topology topology() const {
    std::vector<int> nodes;
    for (const RankBudget& rank : ranks) nodes.push_back(rank.node);
    return Topology(nodes);
  }
};

}  // namespace shoal
