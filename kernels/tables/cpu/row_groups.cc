#include "kernels/tables/row_groups.h"

#include <array>
#include <atomic>
#include <numeric>
#include <utility>

#include "kernels/runtime/cpu/parallel.h"
#include "kernels/tables/cpu/sum_occurrences.h"

namespace shoal {
namespace {

// A stable sort on bits [low, high). Returns whichever array ends up sorted.
const uint64_t* RadixSort(uint64_t* keys, uint64_t* spare, int32_t count, int low, int high) {
  constexpr int kDigitBits = 10;
  for (int shift = low; shift < high; shift += kDigitBits) {
    const auto digit = [shift](uint64_t key) { return key >> shift & ((1U << kDigitBits) - 1); };
    std::array<int32_t, 1U << kDigitBits> next = {};
    for (int32_t i = 0; i < count; ++i) ++next[digit(keys[i])];
    int32_t start = 0;
    for (int32_t& place : next) start += std::exchange(place, start);
    for (int32_t i = 0; i < count; ++i) spare[next[digit(keys[i])]++] = keys[i];
    std::swap(keys, spare);
  }
  return keys;
}

// Joins the sums of a run's pieces into the first, kPieceSize at a time.
void JoinPieces(float* sums, int64_t stride, int64_t pieces, int dim) {
  for (int64_t step = 1; step < pieces; step *= kPieceSize) {
    for (int64_t first = 0; first < pieces; first += step * kPieceSize) {
      const int64_t end = std::min(pieces, first + step * kPieceSize);
      for (int64_t other = first + step; other < end; other += step) {
#pragma omp simd
        for (int k = 0; k < dim; ++k) sums[first * stride + k] += sums[other * stride + k];
      }
    }
  }
}

}  // namespace

void GroupByRow::RunOnCpu() const {
  if (*resolved.bad_mark != 0) return;
  const int32_t count = resolved.id_count;
  const uint64_t* sorted = RadixSort(resolved.keys, spare_keys, count, resolved.position_bits,
                                     resolved.position_bits + row_bits());
  int32_t runs = 0;
  for (int32_t i = 0; i < count; ++i) {
    run_starts[runs] = i;
    runs += i == 0 || RowOf(sorted[i]) != RowOf(sorted[i - 1]) ? 1 : 0;
  }

  std::atomic<int32_t> pieces = 0;
  const auto describe_run = [&](int32_t index) {
    const int32_t first = run_starts[index];
    const int32_t end = index + 1 < runs ? run_starts[index + 1] : count;
    const int32_t bag = resolved.bag_of[PositionOf(sorted[first])];
    const FoundRun found = {index, first, end,
                            resolved.bags.features[bag / resolved.bags.samples].table};
    const RunPieces run =
        DescribeRun(sorted, found, [&](int32_t n) { return pieces.fetch_add(n); });
    for (int32_t piece = 0; piece < run.count; ++piece) DescribePiece(run, piece);
  };
  ParallelFor(count, 8, [&](int64_t begin, int64_t end) {
    for (auto i = static_cast<int32_t>(begin); i < end; ++i) {
      const int32_t position = PositionOf(sorted[i]);
      DescribeOccurrence(i, position, resolved.bag_of[position]);
      if (i < runs) describe_run(i);
    }
  });
  *groups.piece_count = pieces;
  if (count == 0) StartTables(0, resolved.bags.table_count + 1, 0);
}

void SumLongRuns::RunOnCpu() const {
  const int64_t stride = groups.sum_stride;
  ParallelFor(*groups.piece_count, kPieceSize * stride, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Piece piece = groups.pieces[i];
      const TableView& table = tables[piece.table];
      SumOccurrences(gradient, 0, table.dim(), table.max_gradient, groups.occurrences + piece.first,
                     std::min(kPieceSize, piece.run_length - piece.index * kPieceSize),
                     groups.piece_sums + i * stride);
    }
  });
  ParallelFor(*groups.piece_count, stride, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Piece piece = groups.pieces[i];
      if (piece.index != 0) continue;
      JoinPieces(groups.piece_sums + i * stride, stride, CeilDiv(piece.run_length, kPieceSize),
                 tables[piece.table].dim());
    }
  });
}

}  // namespace shoal
