#include "kernels/tables/packed_rows.h"

#include "kernels/runtime/cpu/parallel.h"
#include "kernels/runtime/cpu/stream_copy.h"
#include "kernels/tables/cpu/prefetch.h"
#include "kernels/tables/cpu/row_codes_avx2.h"
#include "kernels/tables/cpu/row_values.h"

namespace shoal {
namespace {

// Rows are packed a few at a time, so that their divisions share SIMD instructions, and no more,
// so that memory is not idle for long during the first of the two passes over them.
constexpr int kMostRowsOfBlock = 16;
constexpr int kBlockValues = 1024;

// Unpacking more than this would not stay in cache.
constexpr int64_t kCachedValues = 8 << 20;

// Even on one thread, entering OpenMP takes as long as a small table does. A table that stays in
// cache is cut once for each thread, which costs less than dynamic scheduling.
template <typename Body>
void ForRows(int64_t rows, int dim, const Body& body) {
  constexpr int kValuesLikeARow = 48;
  constexpr int64_t kValuesWorthThreads = 1 << 15;
  constexpr int64_t kValuesWorthPieces = 1 << 21;
  const int64_t cost = rows * (dim + kValuesLikeARow);
  if (cost <= kValuesWorthThreads) return RunWithBestSimd(body, 0, rows);
  if (cost > kValuesWorthPieces) return ParallelFor(rows, dim, body);
#pragma omp parallel
  {
    const int thread = omp_get_thread_num();
    const int threads = omp_get_num_threads();
    RunWithBestSimd(body, rows * thread / threads, rows * (thread + 1) / threads);
  }
}

void ReportBadRow(const PackRows& op, int64_t row) {
#pragma omp critical(shoal_bad_row)
  *op.first_bad_row = std::min(*op.first_bad_row, row);
}

struct Extremes {
  float low;
  float high;
};

// Compares bits as integers, which vectorizes, puts -0 below +0, and makes a NaN an extreme.
Extremes RangeOf(const float* row, int dim) {
  const auto bits_at = [row](int col) {
    uint32_t bits = 0;
    std::memcpy(&bits, row + col, sizeof(bits));
    return bits;
  };
  uint32_t low = 0;                                    // Right if any sign is negative.
  int32_t high = std::numeric_limits<int32_t>::min();  // Right if any sign is positive.
#pragma GCC unroll 2
  for (int col = 0; col < dim; ++col) {
    low = std::max(low, bits_at(col));
    high = std::max(high, static_cast<int32_t>(bits_at(col)));
  }
  Extremes range = {std::bit_cast<float>(low), std::bit_cast<float>(high)};
  if (low == static_cast<uint32_t>(high)) {  // All have one sign.
    uint32_t nearest_zero = low;
    for (int col = 0; col < dim; ++col) nearest_zero = std::min(nearest_zero, bits_at(col));
    (high < 0 ? range.high : range.low) = std::bit_cast<float>(nearest_zero);
  }
  if (IsNegativeZero(range.low)) range.low = LeastZero(row, dim);
  return range;
}

// Writes the codes from column `first` on, which must start a byte.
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
  const int64_t block_rows = std::clamp(kBlockValues / dim, 1, kMostRowsOfBlock);
  [[maybe_unused]] const bool has_avx2 = BestSimd() != Simd::kBaseline;
  float lows[kMostRowsOfBlock];
  float highs[kMostRowsOfBlock];
  for (int64_t first = begin; first < end; first += block_rows) {
    const int64_t count = std::min(block_rows, end - first);
    const float* values = op.values + first * dim;
    for (int64_t i = 0; i < count; ++i) {
      const Extremes range = RangeOf(values + i * dim, dim);
      lows[i] = range.low;
      highs[i] = range.high;
    }

    RowTail<kType> tails[kMostRowsOfBlock];
    CodeRule rules[kMostRowsOfBlock];
    int32_t storable[kMostRowsOfBlock];
#pragma GCC unroll 1  // Unrolled, it would not be vectorized.
    for (int64_t i = 0; i < count; ++i) {
      const RowScaling<kType> scaling(lows[i], highs[i]);
      tails[i] = {scaling.tail.scale, scaling.tail.bias};
      rules[i] = {scaling.rule.bias, scaling.rule.inverse_scale};
      storable[i] = scaling.storable;
    }

    std::byte* packed = op.packed + first * RowBytes(kType, dim);
    // The next block is fetched while this one is written.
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

template <RowType kType>
void Unpack(const std::byte* packed, int64_t rows, int dim, float* values) {
  [[maybe_unused]] const bool by_hand =
      kType == RowType::kInt8 && dim >= 8 && BestSimd() != Simd::kBaseline;
  for (int64_t row = 0; row < rows; ++row, packed += RowBytes(kType, dim), values += dim) {
#ifdef __x86_64__
    if (by_hand) {
      UnpackBytesAvx2(packed, dim, values);
      continue;
    }
#endif
    ForEachValue<kType>(packed, dim, [values](int col, float value) { values[col] = value; });
  }
}

template <RowType kType>
void UnpackPastCaches(const std::byte* packed, int64_t rows, int dim, float* values) {
  constexpr int kStagedValues = 256;  // Few, so that writing them overlaps with the next ones.
  alignas(64) float staged[kMaxRowDim];
  const int64_t block_rows = CeilDiv(kStagedValues, dim);
  for (int64_t first = 0; first < rows; first += block_rows) {
    const int64_t count = std::min(block_rows, rows - first);
    Unpack<kType>(packed + first * RowBytes(kType, dim), count, dim, staged);
    StreamCopy(values + first * dim, staged, count * dim);
  }
  FinishStreamCopies();
}

// The processor's own prefetcher stops at the end of each page.
template <RowType kType>
void UnpackWithPrefetch(const std::byte* packed, int64_t rows, int dim, float* values) {
  constexpr int kBlockValues = 128;
  constexpr int kValuesAhead = 1024;
  const int64_t block_rows = CeilDiv(kBlockValues, dim);
  const int64_t ahead = CeilDiv(kValuesAhead, dim);
  for (int64_t first = 0; first < rows; first += block_rows) {
    const int64_t count = std::min(block_rows, rows - first);
    if (first + ahead + count <= rows) {
      PrefetchBytes(values + (first + ahead) * dim, count * dim * int64_t{sizeof(float)});
    }
    Unpack<kType>(packed + first * RowBytes(kType, dim), count, dim, values + first * dim);
  }
}

}  // namespace

void PackRows::RunOnCpu() const {
  VisitRowType(type, [&]<RowType kType>() {
    ForRows(rows, dim, [&](int64_t begin, int64_t end) {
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
    ForRows(rows, dim, [&](int64_t begin, int64_t end) {
      const std::byte* from = packed + begin * RowBytes(kType, dim);
      if (rows * dim <= kCachedValues) {
        Unpack<kType>(from, end - begin, dim, values + begin * dim);
      } else if (StreamingPays()) {
        UnpackPastCaches<kType>(from, end - begin, dim, values + begin * dim);
      } else {
        UnpackWithPrefetch<kType>(from, end - begin, dim, values + begin * dim);
      }
    });
  });
}

}  // namespace shoal
