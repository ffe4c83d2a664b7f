// Gathers a lane's packed records into windows, and permutes each.
#pragma once

#include <cstdint>
#include <vector>

#include "io/batches/lanes/lane_source.h"

namespace shoal {

class WindowMaker {
 public:
  // A window ends when it has reached either limit.
  struct Limits {
    int64_t records = 0;
    int64_t bytes = 0;
  };

  // The first chunk begins at `start.place`. A window will have about `likely_size` records.
  WindowMaker(const ReadOptions& options, int64_t lane, Limits limits, const LanePosition& start,
              int64_t likely_size);

  // Takes the lane's chunks in order, and appends the windows that they complete. A window that a
  // failure cuts short is dropped: once the file is mended, it would have another order.
  void Add(const LaneChunk& chunk, std::vector<LaneChunk>& windows);

 private:
  bool IsFull(int64_t records) const;
  LaneChunk Close();

  const ReadOptions& options_;
  const int64_t lane_;
  const Limits limits_;
  int64_t to_pass_;     // Records before the first window.
  int64_t known_size_;  // The size of the open window, where a position says it; otherwise 0.
  int64_t number_;
  LaneChunk open_;
  int64_t bytes_ = 0;
  int64_t likely_size_;
};

}  // namespace shoal
