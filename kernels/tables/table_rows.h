// Copies between a table's storage and fp32 rows.
#pragma once

#include "kernels/runtime/matrix.h"
#include "kernels/tables/embedding.h"
#include "kernels/tables/stored_row.h"

namespace shoal {

struct CopyRows {
  TableView table;
  int64_t first_address = 0;
  Matrix values;
  bool to_table = false;  // Each value is rounded to the nearest that can be stored.

  int64_t block_count() const { return values.rows * table.blocks; }

  template <typename S>
  SHOAL_HOST_DEVICE void CopyBlock(int64_t index) const {
    const int64_t row = index / table.blocks;
    const auto block = static_cast<int>(index % table.blocks);
    std::byte* stored = table.Block(first_address + row, block);
    float* wide = values.At<float>(row, int64_t{block} * table.block_dim);
    if (to_table) return StoreNearest<S>(stored, table.block_dim, [&](int k) { return wide[k]; });
    for (int k = 0; k < table.block_dim; ++k) wide[k] = StoredValue<S>(stored, table.block_dim, k);
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
