// The row operations of a task that matches queries with candidates: its prediction, and what goes
// into and comes out of its CandidateSoftmax. Pointers are to device memory, and rows are padded.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/attention/tokens.h"
#include "kernels/keyed/atomics.h"
#include "kernels/retrieval/input_keys.h"
#include "kernels/retrieval/steps.h"

namespace shoal {

// Gives each sample its query and its candidate in fp32, and their cosine.
struct MatchPairs : RowOp<MatchPairs> {
  Matrix queries;
  Matrix candidates;
  // With offsets, the rows are tokens. A history's pair is then its last query but one and its last
  // candidate, or zeros if it is too short for that.
  const int32_t* offsets = nullptr;
  int32_t samples_each = 1;  // Neighbouring samples that share a history.
  Matrix pairs;              // A query and then its candidate, without padding.
  Matrix cosines;            // One column of fp32.

  RowGrid grid() const { return {queries.type, pairs.rows, 1, pairs.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t sample, int /*part*/, RowLanes lanes) const {
    int64_t query_row = sample;
    int64_t candidate_row = sample;
    bool has_pair = true;
    if (offsets != nullptr) {
      const int32_t history = static_cast<int32_t>(sample) / samples_each;
      candidate_row = offsets[history + 1] - 1;
      query_row = candidate_row - 1;
      has_pair = query_row >= offsets[history];
    }
    const int64_t width = pairs.cols / 2;
    float dot = 0;
    float query_square = 0;
    float candidate_square = 0;
    for (int64_t col = lanes.index; col < width; col += lanes.count) {
      const float query = has_pair ? Load(queries.At<T>(query_row, col)) : 0;
      const float candidate = has_pair ? Load(candidates.At<T>(candidate_row, col)) : 0;
      *pairs.At<float>(sample, col) = query;
      *pairs.At<float>(sample, width + col) = candidate;
      dot += query * candidate;
      query_square += query * query;
      candidate_square += candidate * candidate;
    }
    const float cosine = lanes.Sum(dot) * retrieval::InverseNorm(lanes.Sum(query_square)) *
                         retrieval::InverseNorm(lanes.Sum(candidate_square));
    if (lanes.index == 0) *cosines.At<float>(sample) = cosine;
  }
};

// Gives each query factor · *scale · its sample's weight.
struct WeighQueries : RowOp<WeighQueries> {
  int64_t rows = 0;
  float factor = 1;
  const float* scale = nullptr;
  const float* sample_weights = nullptr;
  // With these two, the rows are tokens, and one that no token of its history follows gets 0.
  const int32_t* offsets = nullptr;
  const int64_t* places = nullptr;
  float* weights = nullptr;
  // Without them, each query also gets its positive: they are the candidates from this one on.
  int32_t first_positive = 0;
  int32_t* positives = nullptr;

  RowGrid grid() const { return {DType::kFp32, rows, 1, 1}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes /*lanes*/) const {
    auto sample = static_cast<int32_t>(row);
    bool counts = true;
    if (places == nullptr) {
      positives[row] = first_positive + sample;
    } else {
      sample = HistoryAt(places[row]);
      counts = places[row] != kNoToken && row + 1 < offsets[sample + 1];
    }
    weights[row] = counts ? factor * sample_weights[sample] * *scale : 0;
  }
};

// Makes the loss NaN if a row of weight 0 has a value that is not finite. The softmax does not read
// such a row, but the weight gradients of the layers that made it would multiply it by 0.
struct CheckUnweighted : RowOp<CheckUnweighted> {
  Matrix values;
  const float* weights = nullptr;
  const int64_t* places = nullptr;  // If the rows are tokens. Spare rows are not looked at.
  float* loss = nullptr;

  RowGrid grid() const { return {values.type, values.rows, 1, values.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    constexpr uint32_t kNanBits = 0x7fc00000;
    if (weights[row] != 0 || (places != nullptr && places[row] == kNoToken)) return;
    float zeros = 0;
    for (int col = lanes.first_col(); col < values.cols; col += lanes.col_step()) {
      const ColumnGroup group = LoadGroup<T>(values, row, col);
      for (const float value : group.values) zeros += 0 * value;
    }
    if (zeros != 0) atomic::Put(reinterpret_cast<uint32_t*>(loss), kNanBits);
  }
};

// Gives each candidate the bias −ln(how many have its key), or −∞ for kNoInputs. It is launched
// once for each stage, in order. Threads race for the slots of a hash table, but the counts are
// integers, and do not depend on who wins.
struct CountCandidates : RowOp<CountCandidates> {
  enum Stage { kClear, kCount, kWriteBiases };
  struct Slot {
    uint32_t owner;  // 1 + a candidate that has the slot's key, or 0 if the slot is free.
    int32_t count;
  };

  Stage stage = kClear;
  const uint64_t* keys = nullptr;
  int64_t candidates = 0;
  Slot* slots = nullptr;
  int64_t slot_count = 0;  // A power of two, and more than the candidates.
  float* biases = nullptr;

  RowGrid grid() const { return {DType::kFp32, stage == kClear ? slot_count : candidates, 1, 1}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes /*lanes*/) const {
    if (stage == kClear) {
      slots[row] = {};
    } else if (keys[row] == kNoInputs) {
      biases[row] = retrieval::kMasked;
    } else if (stage == kCount) {
      atomic::Add(&FindOrTake(row).count, 1);
    } else {
      biases[row] = -logf(static_cast<float>(FindOrTake(row).count));
    }
  }

  SHOAL_HOST_DEVICE Slot& FindOrTake(int64_t row) const {
    for (uint64_t place = Mix(keys[row]);; ++place) {
      Slot& slot = slots[place & (slot_count - 1)];
      uint32_t owner = atomic::Peek(&slot.owner);
      if (owner == 0) {
        owner = atomic::CompareAndSwap(&slot.owner, 0, static_cast<uint32_t>(row) + 1);
      }
      if (owner == 0 || keys[owner - 1] == keys[row]) return slot;
    }
  }
};

// Writes one copy of a rank's candidates and their keys for each rank, every `part_rows` rows.
struct RepeatCandidates : RowOp<RepeatCandidates> {
  Matrix candidates;
  const uint64_t* keys = nullptr;
  int ranks = 1;
  int64_t part_rows = 0;
  Matrix copies;
  uint64_t* key_copies = nullptr;

  RowGrid grid() const { return {candidates.type, candidates.rows, ranks, candidates.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int part, RowLanes lanes) const {
    const int64_t to = part * part_rows + row;
    for (int col = lanes.first_col(); col < candidates.cols; col += lanes.col_step()) {
      StoreGroup<T>(copies, to, col, LoadGroup<T>(candidates, row, col));
    }
    if (lanes.index == 0) key_copies[to] = keys[row];
  }
};

// Sums the parts of a gradient, which start every `part_rows` rows, in their order and in fp32.
struct SumGradientParts : RowOp<SumGradientParts> {
  Matrix parts;
  int part_count = 1;
  int64_t part_rows = 0;
  GradientTarget target;

  RowGrid grid() const { return {parts.type, target.values.rows, 1, parts.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    for (int col = lanes.first_col(); col < parts.cols; col += lanes.col_step()) {
      ColumnGroup sum = {};
      for (int part = 0; part < part_count; ++part) {
        const ColumnGroup values = LoadGroup<T>(parts, part * part_rows + row, col);
        for (int i = 0; i < kColumnGroup; ++i) sum[i] += values[i];
      }
      StoreOrAdd(target.values.At<T>(row, col), sum, target.add);
    }
  }
};

}  // namespace shoal
