// The remainder by a table's rows, without the division that costs more than hashing an id.
#pragma once

#include <cstdint>
#include <limits>

#include "io/formats/data_spec.h"

namespace shoal {

class RowModulus {
 public:
  explicit RowModulus(int64_t rows)
      : rows_(rows), reciprocal_(std::numeric_limits<uint64_t>::max() / rows_) {}

  // A key is a remainder by 2^64, which is 0 in these words, so keys need no branch of their own.
  static RowModulus For(const IdColumn& feature) {
    return feature.is_keyed() ? RowModulus() : RowModulus(feature.rows);
  }

  int64_t Of(uint64_t value) const {
    // The quotient is right or one too small.
    const auto quotient = static_cast<uint64_t>(__uint128_t{value} * reciprocal_ >> 64);
    const uint64_t rest = value - quotient * rows_;
    return static_cast<int64_t>(rest >= rows_ ? rest - rows_ : rest);
  }

 private:
  RowModulus() = default;

  uint64_t rows_ = 0;
  uint64_t reciprocal_ = 0;
};

}  // namespace shoal
