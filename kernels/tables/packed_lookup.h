// Pooled lookup for serving: all features in one launch, straight from rows of any RowType.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "kernels/runtime/matrix.h"
#include "kernels/tables/packed_rows.h"

namespace shoal {

// A feature with its table, which other features may share.
struct PackedFeature {
  // [rows][RowBytes(type, dim)], aligned to an element. Nothing outside it is read.
  const std::byte* table = nullptr;
  int64_t rows = 0;
  int32_t dim = 0;
  RowType type = RowType::kFp32;
  int32_t column = 0;  // The first column of its vectors, in the matrix that holds them.
  Pooling pooling = Pooling::kSum;
  // More rows of the same kind, which have the ids from `rows` on.
  const std::byte* extra_table = nullptr;
  int64_t extra_rows = 0;

  SHOAL_HOST_DEVICE bool Holds(int64_t id) const {
    return static_cast<uint64_t>(id) < static_cast<uint64_t>(rows + extra_rows);
  }
  SHOAL_HOST_DEVICE const std::byte* Row(int64_t id, int64_t row_bytes) const {
    return id < rows ? table + id * row_bytes : extra_table + (id - rows) * row_bytes;
  }
};

inline constexpr int32_t kNoBadPosition = std::numeric_limits<int32_t>::max();

// vectors[sample][feature's columns] = Σ weight · row over the bag, in the order of its ids,
// divided by the bag's length for a mean. An empty bag gives zeros, and other columns are left
// alone. All pointers are on the device. On the CPU, one sample runs on the calling thread alone.
struct PackedLookup {
  const PackedFeature* features = nullptr;
  int32_t feature_count = 0;
  int32_t max_dim = 0;  // The greatest of the features' dims.
  int32_t samples = 0;

  // Bag feature · samples + sample holds the positions [offsets[bag], offsets[bag + 1]). The
  // offsets are not checked: they must ascend, and stay within `ids`.
  const int32_t* offsets = nullptr;
  const int64_t* ids = nullptr;
  const float* id_weights = nullptr;  // One per id; null if all are 1.
  Matrix vectors;                     // fp32 or bf16.

  // The caller sets it to kNoBadPosition. It is lowered to the position of the first id that its
  // table does not hold. Such an id counts as a row of zeros. Null if such ids are expected.
  int32_t* first_bad_position = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
