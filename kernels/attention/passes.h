// Attention and its gradients are three passes of one form, which every device's kernels follow. A
// worker owns a tile of a sequence's rows in one head, and walks over blocks of its other rows:
//
//   scores = own[0] · other[0]ᵀ     weighted += SiLU(scores) · other[1]
//   grads  = own[1] · other[1]ᵀ     gradient += (SiLU′(scores) ⊙ grads) · other[0]
//
//   pass       own                    other                  weighted      gradient
//   kOutput    queries                keys, values           output
//   kQueries   queries, grad_output   keys, values                         grad_queries
//   kKeys      keys, values           queries, grad_output   grad_values   grad_keys
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/attention/hstu_attention.h"

namespace shoal::attention {

enum class PassKind { kOutput, kQueries, kKeys };

SHOAL_HOST_DEVICE constexpr bool SumsWeighted(PassKind kind) { return kind != PassKind::kQueries; }
SHOAL_HOST_DEVICE constexpr bool SumsGradient(PassKind kind) { return kind != PassKind::kOutput; }
SHOAL_HOST_DEVICE constexpr int OwnMatrices(PassKind kind) { return SumsGradient(kind) ? 2 : 1; }

// Calls visit.operator()<kind>().
template <typename Visitor>
void VisitKind(PassKind kind, const Visitor& visit) {
  if (kind == PassKind::kOutput) return visit.template operator()<PassKind::kOutput>();
  if (kind == PassKind::kQueries) return visit.template operator()<PassKind::kQueries>();
  visit.template operator()<PassKind::kKeys>();
}

// A matrix that the pass does not use is empty.
struct Pass {
  PassKind kind;
  int heads;
  int dim;
  float scale;
  Matrix own[2];
  Matrix other[2];
  Matrix weighted;
  Matrix gradient;

  std::array<Matrix, 6> matrices() const {
    return {own[0], own[1], other[0], other[1], weighted, gradient};
  }
};

// Both check the shapes.
std::array<Pass, 1> PassesOf(const HstuAttentionForward& op);
std::array<Pass, 2> PassesOf(const HstuAttentionBackward& op);

struct alignas(16) Tile {
  int32_t first;  // The sequence's first row.
  int32_t length;
  int32_t history;  // The tokens that are not candidates.
  int32_t rank;     // Among the sequence's tiles, 0 has the longest walk.
};

// The sequence's tile of rank 0.
SHOAL_HOST_DEVICE Tile FirstTile(const int32_t* offsets, const int32_t* candidates, int sequence) {
  const int length = offsets[sequence + 1] - offsets[sequence];
  const int last = candidates == nullptr ? 0 : std::clamp(candidates[sequence], 0, length);
  return {offsets[sequence], length, length - last, 0};
}

// The blocks that a tile meets. All rows count from the start of the sequence.
template <PassKind kKind, int kTileRows, int kBlockRows>
struct Walk {
  static constexpr bool kOwnsKeys = kKind == PassKind::kKeys;

  int history;
  int top;         // The tile's first row.
  int before = 0;  // The steps before the block that starts at `top`.
  int steps;

  SHOAL_HOST_DEVICE explicit Walk(const Tile& tile) : history(tile.history) {
    if constexpr (kOwnsKeys) {
      top = tile.rank * kTileRows;
      steps = Blocks(tile.length - top);
    } else {
      top = ((tile.length - 1) / kTileRows - tile.rank) * kTileRows;
      before = Blocks(std::min(history, top));
      steps = before + Blocks(std::min(+kTileRows, tile.length - top));
    }
  }

  SHOAL_HOST_DEVICE int BlockTop(int step) const {
    return step < before ? step * kBlockRows : top + (step - before) * kBlockRows;
  }

  // Whether a block of own rows and a block of the walk have a pair that does not count.
  SHOAL_HOST_DEVICE bool NeedsMask(int own_top, int other_top) const {
    return kOwnsKeys ? other_top == own_top : other_top + kBlockRows > std::min(history, own_top);
  }
  // Rows past the end of the sequence may count too, and so must be read as zeros.
  SHOAL_HOST_DEVICE bool Counts(int own, int other) const {
    return kOwnsKeys ? other >= own : other < std::min(history, own) || other == own;
  }

 private:
  SHOAL_HOST_DEVICE static int Blocks(unsigned rows) {
    return (rows + kBlockRows - 1) / kBlockRows;
  }
};

}  // namespace shoal::attention
