// Gathers copies and sums of columns, and launches as few kernels for them as may be.
#pragma once

#include <algorithm>

#include "engine/dense/layer.h"
#include "kernels/dense/combine.h"

namespace shoal {

// No move may read what another writes. Destinations are apart, or the same.
class ColumnMoves {
 public:
  explicit ColumnMoves(LayerQueue& queue) : queue_(queue) {}
  ColumnMoves(const ColumnMoves&) = delete;
  ColumnMoves& operator=(const ColumnMoves&) = delete;
  ~ColumnMoves() { Launch(); }

  void Move(const Matrix& from, const Matrix& to, bool adds = false) {
    const auto clashes = [&](const MoveColumns::Move& move) {
      return move.to.data == to.data || move.to.rows != to.rows;
    };
    if (op_.count == MoveColumns::kMost || std::any_of(op_.moves, op_.moves + op_.count, clashes)) {
      Launch();
    }
    op_.moves[op_.count++] = {from, to, adds};
  }

  // Gives `input` its share of a gradient: the leading columns of `gradient`.
  void PassGradient(const Matrix& gradient, const LayerInput& input) {
    if (input.gradient.data == nullptr) return;
    Move(input.Live(gradient).Columns(0, input.width),
         input.Live(input.gradient).Columns(0, input.width), input.adds);
  }

 private:
  void Launch() {
    if (op_.count > 0) queue_.Launch(op_);
    op_.count = 0;
  }

  LayerQueue& queue_;
  MoveColumns op_;
};

}  // namespace shoal
