// Several mixes of experts in one pass: mix = Σ softmax(gate)_k · expert_k, where mixes may share
// experts. The mixes of a row lie in one block of GPU threads, so an expert is fetched only once.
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

// The parts are the gates, and then the experts. Each has one writer, which sums in a fixed order.
struct MixBackward : RowOp<MixBackward> {
  MixOperands all;

  RowGrid grid() const { return {all.type, all.rows, all.mix_count + all.expert_count, all.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int part, RowLanes lanes) const {
    part < all.mix_count ? ToGate<T>(row, part, lanes)
                         : ToExpert<T>(row, part - all.mix_count, lanes);
  }

  // With d_k = grad · expert_k, column k gets share_k · (d_k − Σ share · d).
  template <typename T>
  SHOAL_HOST_DEVICE void ToGate(int64_t row, int index, RowLanes lanes) const {
    const MixOperands::Mix& mix = all.mixes[index];
    if (mix.gate.gradient == nullptr) return;
    const float* shares = all.shares + all.ShareIndex(row, index);
    float* dots = all.dots + all.ShareIndex(row, index);
    float mean = 0;
    for (int k = 0; k < mix.count; ++k) {
      ColumnGroup sum = {};
      for (int col = lanes.first_col(); col < all.width; col += lanes.col_step()) {
        const auto grad = LoadFloats<kColumnGroup>(mix.output.Gradient<T>(row) + col);
        const auto expert =
            LoadFloats<kColumnGroup>(all.experts[mix.experts[k]].Values<T>(row) + col);
        for (int i = 0; i < kColumnGroup; ++i) sum[i] += grad[i] * expert[i];
      }
      const float dot = lanes.Sum(sum);
      mean += shares[k] * dot;
      if ((k & (lanes.count - 1)) == lanes.index) dots[k] = dot;  // That lane alone reads it.
    }
    for (int k = lanes.index; k < mix.count; k += lanes.count) {
      StoreOrAdd(mix.gate.Gradient<T>(row) + k, Floats<1>{shares[k] * (dots[k] - mean)},
                 mix.gate.adds);
    }
  }

  template <typename T>
  SHOAL_HOST_DEVICE void ToExpert(int64_t row, int index, RowLanes lanes) const {
    const MixOperands::Operand& expert = all.experts[index];
    if (expert.gradient == nullptr) return;
    for (int col = lanes.first_col(); col < all.width; col += lanes.col_step()) {
      ColumnGroup sum = {};
      for (int m = 0; m < all.mix_count; ++m) {
        const MixOperands::Mix& mix = all.mixes[m];
        if (mix.columns[index] == MixOperands::kAbsent) continue;
        const float share = all.shares[all.ShareIndex(row, m) + mix.columns[index]];
        const auto grad = LoadFloats<kColumnGroup>(mix.output.Gradient<T>(row) + col);
        for (int i = 0; i < kColumnGroup; ++i) sum[i] += share * grad[i];
      }
      StoreOrAdd(expert.Gradient<T>(row) + col, sum, expert.adds);
    }
  }
};

}  // namespace shoal
