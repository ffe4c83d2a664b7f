// Several mixes of experts in one pass: mix = Σ softmax(gate)_k · expert_k, where mixes may share
// experts.
#pragma once

#include <cmath>

#include "kernels/dense/layer_kinds.h"
#include "kernels/dense/row_ops.h"

namespace shoal {

struct MixOperands {
  static constexpr int kMostMixes = 8;
  static constexpr uint8_t kAbsent = 255;

  // A value with padded rows, and its gradient: as two Matrix would, in fewer bytes of arguments.
  struct Operand {
    void* values = nullptr;
    void* gradient = nullptr;  // Null if it is not to be written.
    int32_t values_stride = 0;
    int32_t gradient_stride = 0;
    bool adds = false;

    template <typename T>
    SHOAL_HOST_DEVICE T* Values(int64_t row) const {
      return static_cast<T*>(values) + row * values_stride;
    }
    template <typename T>
    SHOAL_HOST_DEVICE T* Gradient(int64_t row) const {
      return static_cast<T*>(gradient) + row * gradient_stride;
    }
  };
  struct Mix {
    Operand gate;
    Operand output;
    int count = 0;
    uint8_t columns[kMaxExperts] =
        {};  // Of the gate, by expert; kAbsent for one of other mixes only.
  };

  DType type = DType::kFp32;
  int64_t rows = 0;
  int width = 0;
  int mix_count = 0;
  int expert_count = 0;
  int most_columns = 0;     // Of a gate.
  float* shares = nullptr;  // [row][mix][most_columns]: the softmax.
  float* dots = nullptr;    // As large, for the backward pass.
  Mix mixes[kMostMixes];
  Operand experts[kMaxExperts];

  SHOAL_HOST_DEVICE int64_t ShareIndex(int64_t row, int mix) const {
    return (row * mix_count + mix) * most_columns;
  }

  // The loop is unrolled, so that what `visit` indexes by the mix stays in registers.
  SHOAL_HOST_DEVICE void ForEachMix(const auto& visit) const {
    SHOAL_UNROLL_ON_GPU
    for (int mix = 0; mix < kMostMixes; ++mix) {
      if (mix < mix_count) visit(mix);
    }
  }
  // Calls visit(mix, the expert's column of its gate).
  SHOAL_HOST_DEVICE void ForEachMixOf(int expert, const auto& visit) const {
    ForEachMix([&](int mix) {
      if (const int column = mixes[mix].columns[expert]; column != kAbsent) visit(mix, column);
    });
  }
  // Calls visit(expert, its column group), while the next one's is on its way.
  template <typename T>
  SHOAL_HOST_DEVICE void ForEachExpert(int64_t row, int col, const auto& visit) const {
    for (int expert = 0; expert < expert_count; ++expert) {
#ifdef __CUDA_ARCH__
      if (expert + 1 < expert_count) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(experts[expert + 1].Values<T>(row) + col));
      }
#endif
      visit(expert, LoadFloats<kColumnGroup>(experts[expert].Values<T>(row) + col));
    }
  }
};

// The lanes hold a column group of every mix in registers, so each expert is read once.
struct MixForward : RowOp<MixForward> {
  MixOperands all;

  RowGrid grid() const { return {all.type, all.rows, 1, all.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    for (int m = lanes.index; m < all.mix_count; m += lanes.count) Softmax<T>(row, m);
    RowLanes::Sync();
    for (int col = lanes.first_col(); col < all.width; col += lanes.col_step()) {
      ColumnGroup sums[MixOperands::kMostMixes] = {};
      all.ForEachExpert<T>(row, col, [&](int expert, const ColumnGroup& values) {
        all.ForEachMixOf(expert, [&](int m, int k) {
          const float share = all.shares[all.ShareIndex(row, m) + k];
          for (int i = 0; i < kColumnGroup; ++i) sums[m][i] += share * values[i];
        });
      });
      all.ForEachMix(
          [&](int m) { StoreFloats(all.mixes[m].output.Values<T>(row) + col, sums[m]); });
    }
  }

  template <typename T>
  SHOAL_HOST_DEVICE void Softmax(int64_t row, int index) const {
    const MixOperands::Mix& mix = all.mixes[index];
    const T* gate = mix.gate.Values<T>(row);
    float most = Load(gate);
    for (int k = 1; k < mix.count; ++k) most = fmaxf(most, Load(gate + k));
    float total = 0;
    for (int k = 0; k < mix.count; ++k) total += expf(Load(gate + k) - most);
    const float inverse = 1 / total;
    float* shares = all.shares + all.ShareIndex(row, index);
    for (int k = 0; k < mix.count; ++k) shares[k] = expf(Load(gate + k) - most) * inverse;
  }
};

// With d_k = grad · expert_k, column k of a gate gets share_k · (d_k − Σ share · d). An expert gets
// Σ share · grad over its mixes. One pass over the experts gives both.
struct MixBackward : RowOp<MixBackward> {
  MixOperands all;

  RowGrid grid() const { return {all.type, all.rows, 1, all.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    for (int first = 0; first < all.width; first += lanes.col_step())
      ToExperts<T>(row, first, lanes);
    RowLanes::Sync();
    for (int m = lanes.index; m < all.mix_count; m += lanes.count) ToGate<T>(row, m);
  }

  // Takes a column group for each lane, and adds to the d.
  template <typename T>
  SHOAL_HOST_DEVICE void ToExperts(int64_t row, int first, RowLanes lanes) const {
    const bool inside = first + lanes.first_col() < all.width;
    const int col = inside ? first + lanes.first_col() : first;
    ColumnGroup grads[MixOperands::kMostMixes] = {};
    all.ForEachMix([&](int m) {
      if (inside) grads[m] = LoadFloats<kColumnGroup>(all.mixes[m].output.Gradient<T>(row) + col);
    });
    all.ForEachExpert<T>(row, col, [&](int index, const ColumnGroup& values) {
      ColumnGroup sum = {};
      all.ForEachMixOf(index, [&](int m, int k) {
        const int64_t place = all.ShareIndex(row, m) + k;
        const float share = all.shares[place];
        float dot = 0;
        for (int i = 0; i < kColumnGroup; ++i) {
          sum[i] += share * grads[m][i];
          dot += grads[m][i] * values[i];
        }
        dot = lanes.Sum(dot);
        if (lanes.index == 0) all.dots[place] = first == 0 ? dot : all.dots[place] + dot;
      });
      const MixOperands::Operand& expert = all.experts[index];
      if (inside && expert.gradient != nullptr) {
        StoreOrAdd(expert.Gradient<T>(row) + col, sum, expert.adds);
      }
    });
  }

  template <typename T>
  SHOAL_HOST_DEVICE void ToGate(int64_t row, int index) const {
    const MixOperands::Mix& mix = all.mixes[index];
    if (mix.gate.gradient == nullptr) return;
    const float* shares = all.shares + all.ShareIndex(row, index);
    const float* dots = all.dots + all.ShareIndex(row, index);
    float mean = 0;
    for (int k = 0; k < mix.count; ++k) mean += shares[k] * dots[k];
    for (int k = 0; k < mix.count; ++k) {
      StoreOrAdd(mix.gate.Gradient<T>(row) + k, Floats<1>{shares[k] * (dots[k] - mean)},
                 mix.gate.adds);
    }
  }
};

}  // namespace shoal
