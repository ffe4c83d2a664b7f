// How the table kernels see one rank's tables, features and bags. All pointers are on the device.
#pragma once

#include <cstdint>

#include "kernels/pooling.h"
#include "kernels/runtime/host_device.h"

namespace shoal {

// A shard's storage. Kernels reach a row by its slot, and only ResolveIds maps ids to slots.
struct TableView {
  float* weights = nullptr;         // [slot][dim]
  float* element_states = nullptr;  // [slot][state][dim]
  float* row_states = nullptr;      // [slot]
  int64_t first_row = 0;            // The ids that this shard holds.
  int64_t rows = 0;
  int64_t first_key = 0;  // Numbers the rows of all tables in one sequence, for sorting.
  int32_t dim = 0;
};

struct FeatureView {
  int32_t table = 0;
  int32_t column = 0;  // Of its vectors, in the pooled matrix.
  Pooling pooling = Pooling::kSum;
};

// Bag feature · samples + sample holds the positions [offsets[bag], offsets[bag + 1]).
struct Bags {
  const TableView* tables = nullptr;
  const FeatureView* features = nullptr;
  int32_t table_count = 0;
  int32_t feature_count = 0;
  int32_t samples = 0;
  const int32_t* offsets = nullptr;
  const float* id_weights = nullptr;  // By position; null if all are 1.
};

// How a GPU spreads a row over threads: `lanes` of them hold `chunks` vectors each. Tables with the
// same layout share a launch.
struct RowLayout {
  int lanes;
  int chunks;
  int vector;

  constexpr int max_dim() const { return lanes * chunks * vector; }
};

inline constexpr RowLayout kRowLayouts[] = {{4, 1, 4},   {8, 2, 4}, {16, 2, 4},  {32, 4, 4},
                                            {256, 4, 4}, {8, 4, 1}, {32, 16, 1}, {256, 16, 1}};

// The index of the best layout. `aligned`: the dim and the features' columns are multiples of 4.
constexpr int RowLayoutFor(int dim, bool aligned) {
  int index = 0;
  while (kRowLayouts[index].max_dim() < dim || (!aligned && kRowLayouts[index].vector > 1)) ++index;
  return index;
}

}  // namespace shoal
