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
  // The device memory of one batch in flight. The pointers are null without a retrieval task.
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
  // Each retrieval task's index, with its keys.
  std::vector<std::pair<int, InputKeys>> candidates_;
  std::vector<std::pair<int, ValueId>> items_;  // Each next_item task's index, with its sequence.
};

}  // namespace shoal
