// Where each matching task's vectors lie in TaskHeads::vectors.
#pragma once

#include <cstdint>

#include "engine/config/config.h"

namespace shoal {

struct MatchColumns {
  int64_t query = 0;  // The first column of the query, and below that of the candidate.
  int64_t candidate = 0;
  int64_t width = 0;  // The width of either vector; 0 for a task with a label.
};

inline MatchColumns MatchColumnsOf(const Config& config, int task) {
  const ModelGraph& graph = config.model.graph;
  MatchColumns columns;
  for (int each = 0; each <= task; ++each) {
    const std::optional<TaskMatch>& match = graph.tasks()[each].match;
    const int64_t first = columns.candidate + columns.width;
    const int64_t width = match ? graph.values()[match->query].width : 0;
    columns = {first, first + width, width};
  }
  return columns;
}

// The columns of all tasks together.
inline int64_t MatchWidth(const Config& config) {
  const MatchColumns last = MatchColumnsOf(config, static_cast<int>(config.tasks.size()) - 1);
  return last.candidate + last.width;
}

}  // namespace shoal
