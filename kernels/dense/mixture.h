// Several mixes of experts in one pass: mix = Σ softmax(gate)_k · expert_k, where mixes may share
// experts. The mixes of a row run side by side, so an expert is fetched from memory only once.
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
    uint8_t experts[kMaxExperts] = {};  // By column of the gate.
    uint8_t columns[kMaxExperts] = {};  // By expert; kAbsent for one of other mixes only.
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
};

struct MixForward : RowOp<MixForward> {
  MixOperands all;

  RowGrid grid() const { return {all.type, all.rows, all.mix_count, all.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int part, RowLanes lanes) const {
    const MixOperands::Mix& mix = all.mixes[part];
    const T* gate = mix.gate.Values<T>(row);
    float most = Load(gate);
    for (int k = 1; k < mix.count; ++k) most = fmaxf(most, Load(gate + k));
    float total = 0;
    for (int k = lanes.index; k < mix.count; k += lanes.count) total += expf(Load(gate + k) - most);
    const float inverse = 1 / lanes.Sum(total);
    const auto share_of = [&](int k) { return expf(Load(gate + k) - most) * inverse; };

    for (int col = lanes.first_col(); col < all.width; col += lanes.col_step()) {
      ColumnGroup sum = {};
#ifdef __CUDA_ARCH__
#pragma unroll 4
#endif
      for (int k = 0; k < mix.count; ++k) {
        const auto expert =
            LoadFloats<kColumnGroup>(all.experts[mix.experts[k]].Values<T>(row) + col);
        const float share = share_of(k);
        for (int i = 0; i < kColumnGroup; ++i) sum[i] += share * expert[i];
      }
      StoreFloats(mix.output.Values<T>(row) + col, sum);
    }
    float* shares = all.shares + all.ShareIndex(row, part);
    for (int k = lanes.index; k < mix.count; k += lanes.count) shares[k] = share_of(k);
  }
};

// With d_k = grad · expert_k, column k of a gate gets share_k · (d_k − Σ share · d). An expert gets
// Σ share · grad over its mixes. One pass over the experts gives both.
struct MixBackward : RowOp<MixBackward> {
  MixOperands all;

  RowGrid grid() const { return {all.type, all.rows, 1, all.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    for (int first = 0; first < all.width; first += lanes.col_step()) {
      for (int expert = 0; expert < all.expert_count; ++expert)
        ToExpert<T>(row, expert, first, lanes);
    }
    for (int mix = 0; mix < all.mix_count; ++mix) ToGate<T>(row, mix, lanes);
  }

  // Takes a column group for each lane, and adds to the d. Column k's d belongs to one lane.
  template <typename T>
  SHOAL_HOST_DEVICE void ToExpert(int64_t row, int index, int first, RowLanes lanes) const {
    const MixOperands::Operand& expert = all.experts[index];
    const int col = first + lanes.first_col();
    const auto load = [&](const T* values) {
      return col < all.width ? LoadFloats<kColumnGroup>(values + col) : ColumnGroup{};
    };
    const ColumnGroup values = load(expert.Values<T>(row));
    ColumnGroup sum = {};
    for (int m = 0; m < all.mix_count; ++m) {
      const int k = all.mixes[m].columns[index];
      if (k == MixOperands::kAbsent) continue;
      const int64_t place = all.ShareIndex(row, m) + k;
      const float share = all.shares[place];
      const ColumnGroup grad = load(all.mixes[m].output.Gradient<T>(row));
      float dot = 0;
      for (int i = 0; i < kColumnGroup; ++i) {
        sum[i] += share * grad[i];
        dot += grad[i] * values[i];
      }
      dot = lanes.Sum(dot);
      if ((k & (lanes.count - 1)) != lanes.index) continue;
      all.dots[place] = first == 0 ? dot : all.dots[place] + dot;
    }
    if (expert.gradient != nullptr && col < all.width) {
      StoreOrAdd(expert.Gradient<T>(row) + col, sum, expert.adds);
    }
  }

  template <typename T>
  SHOAL_HOST_DEVICE void ToGate(int64_t row, int index, RowLanes lanes) const {
    const MixOperands::Mix& mix = all.mixes[index];
    if (mix.gate.gradient == nullptr) return;
    const float* shares = all.shares + all.ShareIndex(row, index);
    const float* dots = all.dots + all.ShareIndex(row, index);
    float mean = 0;
    for (int k = lanes.index; k < mix.count; k += lanes.count) mean += shares[k] * dots[k];
    mean = lanes.Sum(mean);
    for (int k = lanes.index; k < mix.count; k += lanes.count) {
      StoreOrAdd(mix.gate.Gradient<T>(row) + k, Floats<1>{shares[k] * (dots[k] - mean)},
                 mix.gate.adds);
    }
  }
};

}  // namespace shoal
