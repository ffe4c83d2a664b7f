// Groups a batch's ids by row, so that each row is updated once, from a sum in a fixed order.
//
// A row's occurrences form a run, ordered by position: by feature, then sample, then place in the
// bag. A run longer than kPieceSize is cut into pieces of that size from its start, and the pieces'
// sums are joined in a tree of the same width. So a row's sum depends on nothing but its own
// occurrences, and a hot row is spread over many threads.
#pragma once

#include <cstdint>

#include "kernels/embedding.h"
#include "kernels/lookup.h"
#include "kernels/runtime/matrix.h"

namespace shoal {

inline constexpr int kPieceSize = 32;

struct alignas(8) Occurrence {
  uint32_t gradient;  // Where its bag's vector starts, in elements of the pooled matrix.
  float scale;        // Its weight, over the bag's length for a mean.
};

struct alignas(16) Run {
  uint64_t slot : 40;
  uint64_t table : 24;
  int32_t source;  // The first occurrence; for a long run, the piece that ends up with the sum.
  int32_t length;
};

struct alignas(16) Piece {
  int32_t first;  // Occurrence.
  int32_t index;  // Among the pieces of its run, which lie side by side.
  int32_t run_length;
  int32_t dim;
};

// Only runs longer than a piece have any, so a piece averages more than half its size.
constexpr int64_t MaxPieces(int64_t ids) { return 2 * ids / kPieceSize; }

struct RowGroups {
  Occurrence* occurrences = nullptr;  // Sorted by row.
  Run* runs = nullptr;
  int32_t* first_run = nullptr;  // By table, and one more for the end.
  Piece* pieces = nullptr;
  int32_t* piece_count = nullptr;
  float* piece_sums = nullptr;  // [piece][sum_stride]
  int64_t sum_stride = 0;
  int32_t* arrivals = nullptr;  // By piece; zero between launches.
  int32_t max_pieces = 0;
};

// Needs only ids, so it can run a batch ahead.
struct GroupByRow {
  ResolveIds resolved;  // Already run. Its keys are overwritten.
  int64_t pooled_stride = 0;
  uint64_t* spare_keys = nullptr;  // Scratch, one per id.
  int32_t* run_starts = nullptr;   // Scratch, one per id.
  int32_t* run_count = nullptr;    // Scratch.
  RowGroups groups;

  int row_bits() const { return std::bit_width(static_cast<uint64_t>(resolved.total_rows)); }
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
    float scale = bags.id_weights != nullptr ? bags.id_weights[position] : 1;
    if (feature.pooling == Pooling::kMean) {
      scale /= static_cast<float>(bags.offsets[bag + 1] - bags.offsets[bag]);
    }
    const int64_t gradient = bag % bags.samples * pooled_stride + feature.column;
    groups.occurrences[index] = {static_cast<uint32_t>(gradient), scale};
  }

  // claim_pieces(n) returns the first of n unused pieces; which ones does not affect any sum.
  SHOAL_HOST_DEVICE void DescribeRun(const uint64_t* sorted, int32_t index,
                                     const auto& claim_pieces) const {
    const Bags& bags = resolved.bags;
    const int32_t first = run_starts[index];
    const int32_t length =
        (index + 1 < *run_count ? run_starts[index + 1] : resolved.id_count) - first;
    const int32_t position = PositionOf(sorted[first]);
    const int64_t slot = resolved.slots[position];
    if (slot == kNoSlot) return;  // Bad ids sort last, past the end of every table's runs.
    const int32_t table = bags.features[resolved.bag_of[position] / bags.samples].table;
    int32_t source = first;
    if (length > kPieceSize) {
      const auto pieces = static_cast<int32_t>(CeilDiv(length, kPieceSize));
      const int32_t dim = bags.tables[table].dim;
      source = claim_pieces(pieces);
      for (int32_t i = 0; i < pieces; ++i) {
        groups.pieces[source + i] = {first + i * kPieceSize, i, length, dim};
      }
    }
    groups.runs[index] = {static_cast<uint64_t>(slot), static_cast<uint64_t>(table), source,
                          length};
  }

  SHOAL_HOST_DEVICE void FindFirstRun(const uint64_t* sorted, int32_t table) const {
    const Bags& bags = resolved.bags;
    const int64_t row =
        table < bags.table_count ? bags.tables[table].first_key : resolved.total_rows;
    int32_t low = 0;
    for (int32_t high = *run_count; low < high;) {
      const int32_t middle = low + (high - low) / 2;
      if (RowOf(sorted[run_starts[middle]]) < row) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    groups.first_run[table] = low;
  }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Leaves the summed gradient of each long run in the piece that Run::source names.
struct SumLongRuns {
  RowGroups groups;
  Matrix gradient;       // Of the pooled vectors.
  bool aligned = false;  // Every table's layout has vectors.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
