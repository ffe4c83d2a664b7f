// The parts of `shoal check`. All ranks call each together. What is wrong with the cluster goes to
// the findings; an error means that a part could not be run.
#pragma once

#include <string>

#include "engine/check/findings.h"
#include "engine/cluster/cluster.h"

namespace shoal {

// Returns each host's name, ranks and hardware, and doubts a placement that slows a run.
Json SurveyHosts(const Cluster& cluster, Findings& findings);

// Compares each collective's result with a known pattern. Returns whether messages arrive intact,
// without which nothing else can be run safely.
absl::StatusOr<bool> VerifyCollectives(Cluster& cluster, Findings& findings);

// Returns `links` in GB/s and `latency_us`, and names links that are far slower than their like.
absl::StatusOr<Json> MeasureLinks(Cluster& cluster, Findings& findings);

// Uses `folder`, as the first rank sees it, the way a checkpoint does, and returns its `path` and
// `write_gb_s`. Without one it tries the working folder, whose faults then fail no test.
absl::StatusOr<Json> TryFolder(const World& world, const std::string& folder, Findings& findings);

// The config of the model that CompareTraining takes. It allows few `overrides`.
absl::StatusOr<Config> CheckModelConfig(const std::vector<std::string>& overrides);

// Trains that model with each sharding, and returns how far each is from one rank's result.
absl::StatusOr<Json> CompareTraining(Config config, Cluster& cluster, Findings& findings);

}  // namespace shoal
