// The pass of `shoal recommend` over its queries.
#pragma once

#include <cstdint>

#include "engine/serving/recommend/catalog.h"
#include "engine/serving/score_data.h"

namespace shoal {

// The counts after the first are only on rank 0.
struct Recommended {
  Predicted rows;
  int64_t lines = 0;
  int64_t short_lists = 0;   // The rows with fewer candidates than were asked for.
  int64_t zero_queries = 0;  // The rows for which all candidates tie at 0.
};

// Gives `writer`, which only rank 0 has, each row's `top` lines in the order of the files: its kept
// cells, the rank and the candidate's cells, and the score. A row without any candidate, such as a
// skipped one, has one line with only its kept cells. `config` is Matching::queries, with its files
// pinned. All ranks call it together.
absl::StatusOr<Recommended> RecommendData(const Config& config, const Matching& matching,
                                          const Catalog& catalog, int64_t top, Cluster& cluster,
                                          Scorer& scorer, PredictionWriter* writer);

}  // namespace shoal
