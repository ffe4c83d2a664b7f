// Groups a batch's ids by row, so that each row is updated once, from a sum in a fixed order.
//
// A row's occurrences form a run, ordered by position: by feature, then sample, then place in the
// bag. A run longer than kPieceSize is cut into pieces of that size from its start, and the pieces'
// sums are joined in a tree of the same width. So a row's sum depends on nothing but its own
// occurrences, and a hot row is spread over many threads.
#pragma once

#include <cstdint>

#include "kernels/runtime/matrix.h"
#include "kernels/tables/embedding.h"
#include "kernels/tables/resolve_ids.h"

namespace shoal {

inline constexpr int kPieceSize = 32;

struct alignas(8) Occurrence {
  uint32_t gradient;  // Where its vector starts, in elements of the gradient matrix.
  float scale;        // Its weight, over the bag's length for a mean.
};

struct alignas(16) Run {
  TaggedAddress row;  // Tagged with the table.
  int32_t source;     // The first occurrence; for a run in pieces, the one that gets the sum.
  int32_t length;     // With 0, the row is left alone.
};

struct alignas(16) Piece {
  int32_t first;  // Its first occurrence.
  int32_t index;  // Its place among the pieces of its run, which lie side by side.
  int32_t run_length;
  int32_t table;
};

SHOAL_HOST_DEVICE bool IsInPieces(const TableView& table, int32_t run_length) {
  return run_length > kPieceSize && table.sums_gradients;
}

// The pieces of one run.
struct RunPieces {
  int32_t count = 0;
  int32_t first_piece = 0;
  int32_t first = 0;  // The run's first occurrence.
  int32_t length = 0;
  int32_t table = 0;
};

// A NaN stays NaN, so that the update is dropped.
SHOAL_HOST_DEVICE float ClampGradient(float g, float limit) {
#ifdef __CUDA_ARCH__
  asm("min.NaN.f32 %0, %0, %1; max.NaN.f32 %0, %0, %2;" : "+f"(g) : "f"(limit), "f"(-limit));
  return g;
#else
  return g > limit ? limit : g < -limit ? -limit : g;
#endif
}

// Only runs longer than a piece are cut, so a piece averages more than half its size.
constexpr int64_t MaxPieces(int64_t ids) { return 2 * ids / kPieceSize; }

struct RowGroups {
  Occurrence* occurrences = nullptr;  // Sorted by row.
  Run* runs = nullptr;
  uint32_t* run_rows = nullptr;  // By run, where a cache has redirected it: its row in the shard.
  uint64_t* run_keys = nullptr;  // By run, if a keyed table rounds its updates: its id.
  int32_t* first_run = nullptr;  // By table, and one more for the end.
  Piece* pieces = nullptr;
  int32_t* piece_count = nullptr;  // Starts at 0.
  float* piece_sums = nullptr;     // [piece][sum_stride]
  int64_t sum_stride = 0;
  int32_t* arrivals = nullptr;  // By piece; zero between launches.
  int32_t max_pieces = 0;
};

// Needs only ids, so it can run a batch ahead. Describes nothing if the batch is bad.
struct GroupByRow {
  ResolveIds resolved;             // Already run. Its keys are overwritten.
  uint64_t* spare_keys = nullptr;  // Scratch, one per id.
  int32_t* run_starts = nullptr;   // Scratch, one per id.
  int32_t* run_count = nullptr;    // Scratch.
  RowGroups groups;

  int row_bits() const { return std::bit_width(static_cast<uint64_t>(resolved.total_rows - 1)); }
  SHOAL_HOST_DEVICE int64_t RowOf(uint64_t key) const {
    return static_cast<int64_t>(key >> resolved.position_bits);
  }
  SHOAL_HOST_DEVICE int32_t PositionOf(uint64_t key) const {
    return static_cast<int32_t>(key & ((uint64_t{1} << resolved.position_bits) - 1));
  }

  SHOAL_HOST_DEVICE void DescribeOccurrence(const uint64_t* sorted, int32_t index) const {
    const Bags& bags = resolved.bags;
    const int32_t position = PositionOf(sorted[index]);
    const int32_t bag = resolved.bag_of[position];
    const FeatureView feature = bags.features[bag / bags.samples];
    groups.occurrences[index] = {bags.VectorStart(feature, bag % bags.samples, position),
                                 bags.WeightAt(feature, position) / bags.Divisor(feature, bag)};
  }

  // claim_pieces(n) returns the first of n unused pieces; which ones does not affect any sum. The
  // caller then describes them, since the hottest row may have thousands.
  SHOAL_HOST_DEVICE RunPieces DescribeRun(const uint64_t* sorted, int32_t index,
                                          const auto& claim_pieces) const {
    const Bags& bags = resolved.bags;
    const int32_t first = run_starts[index];
    const int32_t end = index + 1 < *run_count ? run_starts[index + 1] : resolved.id_count;
    const int32_t position = PositionOf(sorted[first]);
    const int64_t found = resolved.refs[position].address();
    // The keys without a row make one run, which is left alone.
    const int32_t length = found != kNoAddress ? end - first : 0;
    const int64_t address = found != kNoAddress ? found : 0;
    if (groups.run_keys != nullptr) groups.run_keys[index] = resolved.IdAt(position);
    const int32_t table = bags.features[resolved.bag_of[position] / bags.samples].table;
    RunPieces pieces = {.first = first, .length = length, .table = table};
    if (IsInPieces(bags.tables[table], length)) {
      pieces.count = static_cast<int32_t>(CeilDiv(length, kPieceSize));
      pieces.first_piece = claim_pieces(pieces.count);
    }
    groups.runs[index] = {{address, table}, pieces.count > 0 ? pieces.first_piece : first, length};

    // This run is the first of every table that starts after the row before it.
    const int64_t previous = index > 0 ? RowOf(sorted[first - 1]) : -1;
    for (int32_t t = table; t >= 0 && bags.tables[t].first_key > previous; --t) {
      groups.first_run[t] = index;
    }
    if (index + 1 == *run_count) EndRuns(table + 1);
    return pieces;
  }

  SHOAL_HOST_DEVICE void DescribePiece(const RunPieces& run, int32_t index) const {
    groups.pieces[run.first_piece + index] = {run.first + index * kPieceSize, index, run.length,
                                              run.table};
  }

  // The tables from this one on have no runs.
  SHOAL_HOST_DEVICE void EndRuns(int32_t table) const {
    for (; table <= resolved.bags.table_count; ++table) groups.first_run[table] = *run_count;
  }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Leaves the summed gradient of each long run in the piece that Run::source names.
struct SumLongRuns {
  const TableView* tables = nullptr;
  RowGroups groups;
  Matrix gradient;       // The gradient of the looked-up vectors.
  bool aligned = false;  // Every table's layout has vectors.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
