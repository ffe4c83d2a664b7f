#include "kernels/dense/layer_ops.h"

#include <vector>

#include "kernels/dense/activations.h"
#include "kernels/dense/combine.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

template <typename Op>
void RunInStrips(const Op& op) {
  using View = StripView<Op>;
  const Matrix shape = op.shape();
  const int64_t strips = View::Sums(op, 0).rows;
  VisitType(shape.type, [&]<typename T>() {
    ParallelFor(strips, shape.rows / strips * shape.cols, [&](int64_t begin, int64_t end) {
      const Op local = op;  // Stores cannot alias a copy, so its fields stay in registers.
      for (int64_t strip = begin; strip < end; ++strip) {
        float* sums[View::kSums];
        for (int s = 0; s < View::kSums; ++s) {
          sums[s] = View::Sums(local, s).template At<float>(strip);
          std::fill_n(sums[s], shape.cols, 0.0F);
        }
        const int64_t row_end = shape.rows * (strip + 1) / strips;
        for (int64_t row = shape.rows * strip / strips; row < row_end; ++row) {
          for (int64_t col = 0; col < shape.cols; col += kColumnGroup) {
            const auto addends = View::template Apply<T>(local, row, col);
            for (int s = 0; s < View::kSums; ++s) {
              for (int i = 0; i < kColumnGroup; ++i) sums[s][col + i] += addends.of[s][i];
            }
          }
        }
      }
    });
  });
}

template <typename Op>
void RunForward(const Op& op) {
  const Matrix shape = op.shape();
  VisitType(shape.type, [&]<typename T>() {
    ParallelFor(shape.rows, shape.cols, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t col = 0; col < shape.cols; col += kColumnGroup) {
          StoreGroup<T>(shape, row, col, ResultAt<T>(op, row, col));
        }
      }
    });
  });
}

}  // namespace

void ActivateBackward::RunOnCpu() const { RunInStrips(*this); }
void CrossBackward::RunOnCpu() const { RunInStrips(*this); }
void LogitBackward::RunOnCpu() const { RunInStrips(*this); }
void NormBackward::RunOnCpu() const { RunInStrips(*this); }
void ReluBackward::RunOnCpu() const { RunInStrips(*this); }

void ActivateForward::RunOnCpu() const { RunForward(*this); }
void CombineForward::RunOnCpu() const { RunForward(*this); }

// This is Result as a loop over whole rows, since the compiler leaves a group of bf16 scalar.
void CrossForward::RunOnCpu() const {
  const int64_t cols = RoundUp(next.cols, kColumnGroup);
  VisitType(next.type, [&]<typename T>() {
    const std::vector<T> zeros(earlier_gates.data == nullptr ? cols : 0);
    ParallelFor(next.rows, cols, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const T* added = u.At<T>(row);
        const T* earlier = zeros.empty() ? earlier_gates.At<T>(row) : zeros.data();
        const T* input = x0.At<T>(row);
        T* sums = gates.At<T>(row);
        T* output = next.At<T>(row);
#pragma omp simd
        for (int64_t col = 0; col < cols; ++col) {
          const float sum = Load(added + col) + Load(earlier + col);
          const float value = Load(input + col);
          Store(sums + col, sum);
          Store(output + col, value + value * sum);
        }
      }
    });
  });
}

void SumRows::RunOnCpu() const {
  ParallelFor(values.cols, values.rows, [&](int64_t begin, int64_t end) {
    std::fill(sums + begin, sums + end, 0.0F);
    for (int64_t row = 0; row < values.rows; ++row) {
      const float* from = values.At<float>(row);
      for (int64_t col = begin; col < end; ++col) sums[col] += from[col];
    }
  });
}

}  // namespace shoal
