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

// What the sorted keys say of a run.
struct FoundRun {
  int32_t index;
  int32_t first;  // Its occurrences are [first, end).
  int32_t end;
  int32_t table;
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
  int32_t* run_starts = nullptr;   // One per id. The CPU's scratch, and later RowGroups::run_rows.
  RowGroups groups;

  int row_bits() const { return std::bit_width(static_cast<uint64_t>(resolved.total_rows - 1)); }
  SHOAL_HOST_DEVICE int64_t RowOf(uint64_t key) const {
    return static_cast<int64_t>(key >> resolved.position_bits);
  }
  SHOAL_HOST_DEVICE int32_t PositionOf(uint64_t key) const {
    return static_cast<int32_t>(key & ((uint64_t{1} << resolved.position_bits) - 1));
  }

  // Whether a run ends with the key at `index`.
  SHOAL_HOST_DEVICE bool EndsRun(int32_t index, uint64_t key, uint64_t next_key) const {
    return index + 1 == resolved.id_count || RowOf(key) != RowOf(next_key);
  }

  // Returns its table.
  SHOAL_HOST_DEVICE int32_t DescribeOccurrence(int32_t index, int32_t position, int32_t bag) const {
    const Bags& bags = resolved.bags;
    const FeatureView feature = bags.features[bag / bags.samples];
    groups.occurrences[index] = {bags.VectorStart(feature, bag % bags.samples, position),
                                 bags.WeightAt(feature, position) / bags.Divisor(feature, bag)};
    return feature.table;
  }

  // claim_pieces(n) returns the first of n unused pieces; which ones does not affect any sum. The
  // caller then describes them, since the hottest row may have thousands.
  SHOAL_HOST_DEVICE RunPieces DescribeRun(const uint64_t* sorted, const FoundRun& run,
                                          const auto& claim_pieces) const {
    const Bags& bags = resolved.bags;
    const TableView& table = bags.tables[run.table];
    const int64_t row = RowOf(sorted[run.end - 1]) - table.first_key;
    // The keys without a row make one run, which is left alone.
    const int32_t length = row < table.rows ? run.end - run.first : 0;
    const int64_t address = row < table.rows ? row : 0;
    if (groups.run_keys != nullptr) {
      groups.run_keys[run.index] = resolved.IdAt(PositionOf(sorted[run.first]));
    }
    RunPieces pieces = {.first = run.first, .length = length, .table = run.table};
    if (IsInPieces(table, length)) {
      pieces.count = static_cast<int32_t>(CeilDiv(length, kPieceSize));
      pieces.first_piece = claim_pieces(pieces.count);
    }
    groups.runs[run.index] = {
        {address, run.table}, pieces.count > 0 ? pieces.first_piece : run.first, length};

    if (run.index == 0) StartTables(0, run.table + 1, 0);
    if (run.end == resolved.id_count) {
      StartTables(run.table + 1, bags.table_count + 1, run.index + 1);
      return pieces;
    }
    // The next run is the first of every further table that starts no later than its row.
    const int64_t next_row = RowOf(sorted[run.end]);
    int32_t end = run.table + 1;
    while (end < bags.table_count && bags.tables[end].first_key <= next_row) ++end;
    StartTables(run.table + 1, end, run.index + 1);
    return pieces;
  }

  SHOAL_HOST_DEVICE void DescribePiece(const RunPieces& run, int32_t index) const {
    groups.pieces[run.first_piece + index] = {run.first + index * kPieceSize, index, run.length,
                                              run.table};
  }

  SHOAL_HOST_DEVICE void StartTables(int32_t first, int32_t end, int32_t first_run) const {
    for (int32_t table = first; table < end; ++table) groups.first_run[table] = first_run;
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
