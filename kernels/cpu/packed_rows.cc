#include "kernels/packed_rows.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/row_codes_avx2.h"
#include "kernels/cpu/row_values.h"

namespace shoal {
namespace {

// Rows are packed a few at a time, so that their divisions share SIMD instructions, but no more
// than stay in the first cache between the two passes over them.
constexpr int kBlockRows = 16;
constexpr int kBlockValues = 2048;

void ReportBadRow(const PackRows& op, int64_t row) {
#pragma omp critical(shoal_bad_row)
  *op.first_bad_row = std::min(*op.first_bad_row, row);
}

struct Range {
  float low;
  float high;
};

// Compares bits as integers, which vectorizes, puts -0 below +0, and makes a NaN an extreme.
Range RangeOf(const float* row, int dim) {
  uint32_t least = std::numeric_limits<uint32_t>::max();
  uint32_t greatest = 0;
  int32_t greatest_signed = std::numeric_limits<int32_t>::min();
#pragma GCC unroll 4
  for (int col = 0; col < dim; ++col) {
    uint32_t bits = 0;
    std::memcpy(&bits, row + col, sizeof(bits));
    least = std::min(least, bits);
    greatest = std::max(greatest, bits);
    greatest_signed = std::max(greatest_signed, static_cast<int32_t>(bits));
  }
  const bool any_negative = greatest >> 31 != 0;
  const bool any_positive = greatest_signed >= 0;
  const auto low = std::bit_cast<float>(any_negative ? greatest : least);
  const auto high = std::bit_cast<float>(any_positive ? greatest_signed : least);
  return {IsNegativeZero(low) ? LeastZero(row, dim) : low, high};
}

// From column `first`, which starts a byte.
template <RowType kType>
void WriteCodes(const float* row, int first, int dim, CodeRule rule, std::byte* codes) {
  constexpr int kPerByte = 8 / BitsOf(kType);
  for (int col = first; col < dim; col += kPerByte) {
    uint32_t byte = 0;
    for (int k = 0; k < kPerByte; ++k) {
      if (col + k < dim) byte |= rule.Code<kType>(row[col + k]) << k * BitsOf(kType);
    }
    codes[col / kPerByte] = static_cast<std::byte>(byte);
  }
}

template <RowType kType>
void PackToCodes(const PackRows& op, int64_t begin, int64_t end) {
  const int dim = op.dim;
  const int64_t block_rows = std::clamp(kBlockValues / dim, 1, kBlockRows);
  [[maybe_unused]] const bool has_avx2 = BestSimd() != Simd::kBaseline;
  float lows[kBlockRows] = {};
  float highs[kBlockRows] = {};
  for (int64_t first = begin; first < end; first += block_rows) {
    const int64_t count = std::min(block_rows, end - first);
    const float* values = op.values + first * dim;
    for (int64_t i = 0; i < count; ++i) {
      const Range range = RangeOf(values + i * dim, dim);
      lows[i] = range.low;
      highs[i] = range.high;
    }

    RowTail<kType> tails[kBlockRows];
    CodeRule rules[kBlockRows];
    int32_t storable[kBlockRows];
    for (int i = 0; i < kBlockRows; ++i) {
      const RowScaling<kType> scaling(lows[i], highs[i]);
      tails[i] = {scaling.tail.scale, scaling.tail.bias};
      rules[i] = {scaling.rule.bias, scaling.rule.inverse_scale};
      storable[i] = scaling.storable;
    }

    std::byte* packed = op.packed + first * RowBytes(kType, dim);
    [[maybe_unused]] const int64_t ahead = std::min(count, op.rows - first - count) * dim;
    for (int64_t i = 0; i < count; ++i, values += dim, packed += RowBytes(kType, dim)) {
      int written = 0;
#ifdef __x86_64__
      if (has_avx2) written = WriteCodesAvx2<kType>(values, dim, rules[i], values + ahead, packed);
#endif
      WriteCodes<kType>(values, written, dim, rules[i], packed);
      std::memcpy(packed + ValueBytes(kType, dim), &tails[i], sizeof(tails[i]));
      if (storable[i] == 0) ReportBadRow(op, first + i);
    }
  }
}

template <typename Real>
void PackToReals(const PackRows& op, int64_t begin, int64_t end) {
  const int dim = op.dim;
  for (int64_t row = begin; row < end; ++row) {
    const float* values = op.values + row * dim;
    Real* stored = reinterpret_cast<Real*>(op.packed) + row * dim;
    int misfits = 0;
    for (int col = 0; col < dim; ++col) {
      misfits += FitsIn<Real>(values[col]) ? 0 : 1;
      Store(stored + col, values[col]);
    }
    if (misfits > 0) ReportBadRow(op, row);
  }
}

}  // namespace

void PackRows::RunOnCpu() const {
  VisitRowType(type, [&]<RowType kType>() {
    ParallelFor(rows, dim, [&](int64_t begin, int64_t end) {
      if constexpr (IsPacked(kType)) {
        PackToCodes<kType>(*this, begin, end);
      } else {
        PackToReals<RealOf<kType>>(*this, begin, end);
      }
    });
  });
}

void UnpackRows::RunOnCpu() const {
  VisitRowType(type, [&]<RowType kType>() {
    ParallelFor(rows, dim, [&](int64_t begin, int64_t end) {
      const UnpackRows op = *this;  // A copy, which the stores cannot alias.
      for (int64_t row = begin; row < end; ++row) {
        float* to = op.values + row * op.dim;
        ForEachValue<kType>(op.packed + row * RowBytes(kType, op.dim), op.dim,
                            [to](int col, float value) { to[col] = value; });
      }
    });
  });
}

}  // namespace shoal
