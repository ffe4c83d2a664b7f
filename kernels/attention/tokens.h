// Operations that find their way among the tokens of jagged sequences. A launch depends on no
// length. All pointers are to device memory, and matrices have padded rows.
#pragma once

#include <cstdint>

#include "kernels/dense/row_ops.h"

namespace shoal {

// A row's place is its history's number plus its position there times 2^32, or else kNoToken. Added
// to a slice's first sample, it numbers a token in the same way on any number of ranks.
inline constexpr int64_t kNoToken = -1;

SHOAL_HOST_DEVICE int32_t HistoryAt(int64_t place) { return static_cast<int32_t>(place); }
SHOAL_HOST_DEVICE int32_t PositionAt(int64_t place) { return static_cast<int32_t>(place >> 32); }

// Gives each row its place, once `appended` tokens follow each history.
struct PlaceTokens : RowOp<PlaceTokens> {
  const int32_t* offsets = nullptr;
  int32_t histories = 0;
  int32_t appended = 0;
  int64_t rows = 0;
  int64_t* places = nullptr;
  // These two are written if any tokens are appended: the new offsets, and `appended` for each.
  int32_t* new_offsets = nullptr;
  int32_t* appended_each = nullptr;

  SHOAL_HOST_DEVICE int32_t Start(int32_t history) const {
    return offsets[history] + history * appended;
  }
  RowGrid grid() const { return {DType::kFp32, std::max<int64_t>(rows, histories + 1), 1, 1}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes /*lanes*/) const {
    if (appended > 0 && row <= histories) {
      new_offsets[row] = Start(static_cast<int32_t>(row));
      appended_each[row] = appended;
    }
    if (row >= rows) return;
    int32_t history = 0;  // The last that starts at or before the row.
    for (int32_t end = histories + 1; end - history > 1;) {
      const int32_t middle = history + (end - history) / 2;
      (Start(middle) <= row ? history : end) = middle;
    }
    places[row] = history == histories ? kNoToken : history + ((row - Start(history)) << 32);
  }
};

// Gives each sample the last token of its history, or zeros.
struct TakeLastTokens : RowOp<TakeLastTokens> {
  Matrix tokens;
  const int32_t* offsets = nullptr;
  int32_t samples_each = 1;  // Neighbouring samples that share a history.
  // If set, those samples take the history's last `samples_each` tokens, one each and in order.
  bool one_each = false;
  Matrix output;

  RowGrid grid() const { return {output.type, output.rows, 1, output.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t sample, int /*part*/, RowLanes lanes) const {
    const int32_t history = static_cast<int32_t>(sample) / samples_each;
    const int64_t row =
        offsets[history + 1] - (one_each ? (history + 1) * samples_each - sample : 1);
    for (int col = lanes.first_col(); col < output.cols; col += lanes.col_step()) {
      StoreGroup<T>(output, sample, col,
                    row < offsets[history] ? ColumnGroup{} : LoadGroup<T>(tokens, row, col));
    }
  }
};

// The backward of TakeLastTokens, where each sample has a history of its own. All other rows get
// zeros.
struct PassToLastTokens : RowOp<PassToLastTokens> {
  Matrix grad_output;
  const int32_t* offsets = nullptr;
  const int64_t* places = nullptr;
  Matrix grad_tokens;
  bool adds = false;

  RowGrid grid() const { return {grad_tokens.type, grad_tokens.rows, 1, grad_tokens.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const int32_t sample = HistoryAt(places[row]);
    const bool is_last = places[row] != kNoToken && row + 1 == offsets[sample + 1];
    if (adds && !is_last) return;
    for (int col = lanes.first_col(); col < grad_tokens.cols; col += lanes.col_step()) {
      StoreOrAdd(grad_tokens.At<T>(row, col),
                 is_last ? LoadGroup<T>(grad_output, sample, col) : ColumnGroup{}, adds);
    }
  }
};

}  // namespace shoal
