// Chooses how each table is sharded and where its shards live, and says what comes of it.
#pragma once

#include <string>
#include <vector>

#include "sharding/planner/cost/cost_model.h"

namespace shoal {

// Depends on its arguments alone. If no plan fits, the error has the bytes needed, the bytes
// available and remedies.
absl::StatusOr<Plan> MakePlan(const Workload& workload, const Machine& machine);

struct Forecast {
  struct Table {
    TableTraffic traffic;
    std::string why;
  };
  struct Rank {
    RankMemory memory;
    double room = 0;
    int shards = 0;  // Replicas count too.
    double ids = 0;
    double seconds = 0;     // Its own work in a step, without transfers.
    LinkBytes sent;         // All that it sends in a step, counted as `Links` counts.
    LinkBytes vectors;      // The part of that which is pooled vectors and their gradients.
    double bytes_sent = 0;  // The bytes of vectors that it sends in the forward pass.
  };

  std::vector<Table> tables;
  std::vector<Rank> ranks;
  double host_bytes = 0;  // The host memory that each rank needs for its batches and readers.
  StepTime step;
};

// Whether every rank stays within its memory and the kernels' limits.
bool PlanFits(const Workload& workload, const Machine& machine, const Plan& plan);

Forecast Explain(const Workload& workload, const Machine& machine, const Plan& plan);

}  // namespace shoal
