// Operations that join the values of one sample: copies, sums, products and a factorization
// machine's pairs. All matrices of an operation have one type.
#pragma once

#include "kernels/dense/row_ops.h"

namespace shoal {

// Copies blocks of columns, or adds them to their destinations, which must not overlap.
struct MoveColumns : RowOp<MoveColumns> {
  static constexpr int kMost = 32;

  struct Move {
    Matrix from;  // It need not be padded or aligned.
    Matrix to;
    bool adds = false;
  };
  int count = 0;
  Move moves[kMost];

  RowGrid grid() const {
    RowGrid grid = {moves[0].from.type, moves[0].from.rows, count};
    for (int i = 0; i < count; ++i) {
      const int64_t cols = moves[i].from.cols;
      grid.width = std::max(grid.width, GroupedColumns(moves[i]) > 0 ? cols : cols * kColumnGroup);
    }
    return grid;
  }
  // How many leading columns can move in whole groups.
  SHOAL_HOST_DEVICE static int GroupedColumns(const Move& move) {
    const auto starts =
        reinterpret_cast<uintptr_t>(move.from.data) | reinterpret_cast<uintptr_t>(move.to.data);
    return starts % 16 == 0 ? static_cast<int>(move.from.cols) / kColumnGroup * kColumnGroup : 0;
  }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int part, RowLanes lanes) const {
    const Move& move = moves[part];
    const T* from = move.from.At<T>(row);
    T* to = move.to.At<T>(row);
    const int grouped = GroupedColumns(move);
    for (int col = lanes.first_col(); col < grouped; col += lanes.col_step()) {
      StoreOrAdd(to + col, LoadFloats<kColumnGroup>(from + col), move.adds);
    }
    for (int col = grouped + lanes.index; col < move.from.cols; col += lanes.count) {
      StoreOrAdd(to + col, Floats<1>{Load(from + col)}, move.adds);
    }
  }
};

// output = first + second, or first ⊙ second. It is an operation of layer_ops.h.
struct CombineForward {
  static constexpr int kInputs = 2;
  static constexpr bool keeps_product = true;

  bool multiplies = false;
  int width = 0;
  Matrix first;
  Matrix second;  // Either this has data or the next, whose one column stands for all.
  Matrix spread;
  Matrix output;  // May be first.

  SHOAL_HOST_DEVICE const Matrix& shape() const { return output; }
  SHOAL_HOST_DEVICE const Matrix& input(int i) const { return i == 0 ? first : second; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(const ColumnGroup* in, int64_t row, int64_t col) const {
    ColumnGroup other = in[1];
    if (spread.data != nullptr) {
      const float value = Load(spread.At<T>(row));
      for (int i = 0; i < kColumnGroup; ++i) other[i] = col + i < width ? value : 0;
    }
    for (int i = 0; i < kColumnGroup; ++i) {
      other[i] = multiplies ? in[0][i] * other[i] : in[0][i] + other[i];
    }
    return other;
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// A gradient without data is not written. The first is written before the second, which may be the
// same matrix.
struct CombineBackward : RowOp<CombineBackward> {
  CombineForward forward;
  Matrix grad_output;
  Matrix grad_first;  // May be grad_output.
  bool adds_to_first = false;
  Matrix grad_second;
  bool adds_to_second = false;

  RowGrid grid() const { return {grad_output.type, grad_output.rows, 1, forward.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const bool spreads = forward.spread.data != nullptr;
    ColumnGroup sum = {};
    for (int col = lanes.first_col(); col < forward.width; col += lanes.col_step()) {
      ColumnGroup to_first = LoadGroup<T>(grad_output, row, col);
      ColumnGroup to_second = to_first;
      if (forward.multiplies) {
        const ColumnGroup with_second[] = {
            to_first, spreads ? ColumnGroup{} : LoadGroup<T>(forward.second, row, col)};
        to_first = forward.Result<T>(with_second, row, col);
        const ColumnGroup first = LoadGroup<T>(forward.first, row, col);
        for (int i = 0; i < kColumnGroup; ++i) to_second[i] *= first[i];
      }
      if (grad_first.data != nullptr) {
        StoreOrAdd(grad_first.At<T>(row, col), to_first, adds_to_first);
      }
      for (int i = 0; i < kColumnGroup; ++i) sum[i] += to_second[i];
      if (grad_second.data != nullptr && !spreads) {
        StoreOrAdd(grad_second.At<T>(row, col), to_second, adds_to_second);
      }
    }
    if (grad_second.data == nullptr || !spreads) return;
    const Floats<1> total = {lanes.Sum(sum)};
    if (lanes.index == 0) StoreOrAdd(grad_second.At<T>(row), total, adds_to_second);
  }
};

// A row of the input holds `vectors` vectors e of `dim` values. Without a gradient, this writes
// output = ½((Σ e)² − Σ e²). With one, each e gets grad_output ⊙ (Σ e − e).
struct FactorizedSums : RowOp<FactorizedSums> {
  int vectors = 0;
  int dim = 0;
  Matrix input;
  Matrix output;  // This or its gradient. Its padding is left as it is.
  Matrix grad_input;
  bool adds = false;

  SHOAL_HOST_DEVICE bool in_groups() const { return dim % kColumnGroup == 0; }
  RowGrid grid() const {
    return {input.type, input.rows, 1, int64_t{dim} * (in_groups() ? 1 : kColumnGroup)};
  }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    in_groups() ? ApplyIn<kColumnGroup, T>(row, lanes) : ApplyIn<1, T>(row, lanes);
  }
  template <int N, typename T>
  SHOAL_HOST_DEVICE void ApplyIn(int64_t row, RowLanes lanes) const {
    for (int col = lanes.first_col(N); col < dim; col += lanes.col_step(N)) {
      Floats<N> sum = {};
      Floats<N> pairs = {};  // Summing each vector's products with the earlier ones cancels less.
      for (int at = col; at < vectors * dim; at += dim) {
        const Floats<N> e = LoadFloats<N>(input.At<T>(row, at));
        for (int i = 0; i < N; ++i) {
          pairs[i] += sum[i] * e[i];
          sum[i] += e[i];
        }
      }
      if (grad_input.data == nullptr) {
        StoreFloats(output.At<T>(row, col), pairs);
        continue;
      }
      const Floats<N> grad = LoadFloats<N>(output.At<T>(row, col));
      for (int at = col; at < vectors * dim; at += dim) {
        Floats<N> e = LoadFloats<N>(input.At<T>(row, at));
        for (int i = 0; i < N; ++i) e[i] = grad[i] * (sum[i] - e[i]);
        StoreOrAdd(grad_input.At<T>(row, at), e, adds);
      }
    }
  }
};

}  // namespace shoal
