// What `shoal recommend` reads: the two sides of one retrieval or next_item task.
#pragma once

#include <string>
#include <vector>

#include "engine/config/config.h"

namespace shoal {

struct Matching {
  std::string task;
  bool is_next_item = false;
  TaskMatch match;
  int64_t dim = 0;
  // Both have the files in data.eval. The model gives each row's query, and for retrieval its
  // candidate after that.
  Config queries;
  Config candidates;
  // The ways in which the candidates' files may be read, the preferred one first. Each keeps the
  // candidate's columns. For next_item, each has only one feature.
  std::vector<DataSpec> candidate_specs;
};

// `config` is a model's, with the queries' files. `task` may be empty if only one task can be
// meant.
absl::StatusOr<Matching> FindMatching(const Config& config, const std::string& task,
                                      const std::string& candidates);

// The first of the specs that suits the candidates' first file.
absl::StatusOr<size_t> ChooseCandidateSpec(const Matching& matching);

}  // namespace shoal
