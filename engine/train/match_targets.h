// What the losses of the matching tasks need of a training batch: see Targets.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "engine/dense/matching/candidate_keys.h"
#include "kernels/runtime/arena.h"

namespace shoal {

class MatchTargets {
 public:
  // Those of one batch in flight, on the device. Null without a retrieval task.
  struct Buffers {
    uint64_t* candidate_keys = nullptr;
    int32_t* offsets = nullptr;
  };

  explicit MatchTargets(const Config& config);

  Buffers Allocate(Arena& arena, int64_t samples) const;
  void LoadKeys(Stream& stream, const Batch& batch, const Buffers& buffers) const;
  // `scales` is by task, and in host memory.
  void WriteTokenScales(const Batch& batch, std::span<float> scales) const;

 private:
  std::vector<std::pair<int, InputKeys>> candidates_;  // With each retrieval task.
  std::vector<std::pair<int, ValueId>> items_;         // With each next_item task.
};

}  // namespace shoal
