#include "kernels/packed_rows.h"

#include "kernels/cpu/parallel.h"
#include "kernels/row_codec.h"

namespace shoal {
namespace {

// Returns whether the row can be stored.
template <RowType kType>
bool PackRow(const float* row, int dim, std::byte* packed) {
  bool fits = true;
  if constexpr (IsPacked(kType)) {
    float low = row[0];
    float high = row[0];
    for (int k = 0; k < dim; ++k) {
      low = std::min(low, row[k]);
      high = std::max(high, row[k]);
      fits &= FitsIn<float>(row[k]);
    }
    const auto coder = RowCoder<kType>::For(low == 0 ? LeastZero(row, dim) : low, high);
    std::memset(packed, 0, ValueBytes(kType, dim));
    for (int k = 0; k < dim; ++k) {
      const int bit = k * BitsOf(kType);
      packed[bit / 8] |= static_cast<std::byte>(coder.CodeBits(row[k]) << bit % 8);
    }
    std::memcpy(packed + ValueBytes(kType, dim), &coder.tail, sizeof(coder.tail));
    return fits && coder.storable;
  } else {
    for (int k = 0; k < dim; ++k) {
      Store(reinterpret_cast<RealOf<kType>*>(packed) + k, row[k]);
      fits &= FitsIn<RealOf<kType>>(row[k]);
    }
    return fits;
  }
}

}  // namespace

void PackRows::RunOnCpu() const {
  VisitRowType(type, [&]<RowType kType>() {
    ParallelFor(rows, dim, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        if (PackRow<kType>(values + row * dim, dim, packed + row * RowBytes(kType, dim))) continue;
#pragma omp critical(shoal_bad_row)
        *first_bad_row = std::min(*first_bad_row, row);
      }
    });
  });
}

void UnpackRows::RunOnCpu() const {
  VisitRowType(type, [&]<RowType kType>() {
    ParallelFor(rows, dim, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const RowReader<kType> reader(packed + row * RowBytes(kType, dim), dim);
        for (int k = 0; k < dim; ++k) values[row * dim + k] = reader[k];
      }
    });
  });
}

}  // namespace shoal
