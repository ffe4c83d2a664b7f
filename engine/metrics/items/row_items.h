// The ids that the rows of a batch have in a next_item task's sequence.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/runtime/batch.h"

namespace shoal {

class RowItems {
 public:
  // The batch is on the host, and outlives this.
  RowItems(const Batch& batch, int feature)
      : lengths_(batch.lengths.data() + feature * batch.samples),
        ids_(batch.ids.data() +
             std::reduce(batch.ids_per_feature.begin(), batch.ids_per_feature.begin() + feature)),
        cut_(batch.cut_ids[feature]) {}

  // The next row's ids in their order, with those that max_length has cut off.
  std::vector<int64_t> Next() {
    const auto cut = std::span(cut_.ids).subspan(cut_before_, cut_.lengths[row_]);
    std::vector<int64_t> ids(cut.begin(), cut.end());
    ids.insert(ids.end(), ids_, ids_ + lengths_[row_]);
    cut_before_ += cut.size();
    ids_ += lengths_[row_++];
    return ids;
  }

 private:
  const int32_t* lengths_;
  const int64_t* ids_;
  const CutIds& cut_;
  size_t cut_before_ = 0;
  int64_t row_ = 0;
};

}  // namespace shoal
