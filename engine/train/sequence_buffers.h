// What the dense layers need of the sequences of one batch in flight, on the device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/dense/dense_model.h"
#include "kernels/runtime/batch.h"

namespace shoal {

class SequenceBuffers {
 public:
  void Allocate(Arena& arena, const DenseModel& dense);
  void Load(Stream& stream, const Batch& batch);

  // By feature, for DenseModel::SetSequences.
  std::span<const SequenceBatch> batches() const { return batches_; }

 private:
  struct Arrays {
    int32_t* lengths = nullptr;  // Null for a pooled feature.
    int32_t* offsets = nullptr;
    int64_t* ids = nullptr;
  };

  std::vector<Arrays> arrays_;
  std::vector<SequenceBatch> batches_;
};

}  // namespace shoal
