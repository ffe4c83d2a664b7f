#include "kernels/dense/dot_interaction.h"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

int64_t CostOfSample(const DotShape& shape) {
  return int64_t{shape.vectors} * shape.vectors * shape.dim / 2;
}

// Each value is read once for every other vector, so it pays to widen it beforehand.
template <typename T>
const float* AsWideSample(const T* input, int64_t count, std::vector<float>& storage) {
  if constexpr (std::is_same_v<T, float>) {
    return input;
  } else {
    storage.resize(count);
    for (int64_t i = 0; i < count; ++i) storage[i] = Load(input + i);
    return storage.data();
  }
}

template <typename T>
void ForwardSample(const DotShape& shape, const T* input, T* output, std::vector<float>& storage) {
  const int64_t dim = shape.dim;
  const float* wide = AsWideSample(input, shape.vectors * dim, storage);
  output = std::copy_n(input, shape.kept, output);
  for (int i = 0; i < shape.vectors; ++i) {
    for (int j = i + 1; j < shape.vectors; ++j) {
      const float* left = wide + i * dim;
      const float* right = wide + j * dim;
      float dot = 0;
#pragma omp simd reduction(+ : dot)
      for (int64_t k = 0; k < dim; ++k) dot += left[k] * right[k];
      Store(output++, dot);
    }
  }
}

template <typename T>
void BackwardSample(const DotShape& shape, const T* input, const T* grad_output, T* grad_input,
                    float* sum) {
  const int64_t dim = shape.dim;
  for (int i = 0; i < shape.vectors; ++i) {
    const bool is_kept = i == 0 && shape.kept > 0;
    for (int64_t k = 0; k < dim; ++k) sum[k] = is_kept ? Load(grad_output + k) : 0;
    for (int j = 0; j < shape.vectors; ++j) {
      if (j == i) continue;
      const float grad = Load(grad_output + shape.PairColumn(std::min(i, j), std::max(i, j)));
      const T* other = input + j * dim;
#pragma omp simd
      for (int64_t k = 0; k < dim; ++k) sum[k] += grad * Load(other + k);
    }
    for (int64_t k = 0; k < dim; ++k) Store(grad_input + i * dim + k, sum[k]);
  }
}

}  // namespace

void DotForward::RunOnCpu() const {
  VisitType(input.type, [&]<typename T>() {
    ParallelFor(input.rows, CostOfSample(shape), [&](int64_t begin, int64_t end) {
      std::vector<float> storage;
      for (int64_t row = begin; row < end; ++row) {
        ForwardSample(shape, input.At<T>(row), output.At<T>(row), storage);
      }
    });
  });
}

void DotBackward::RunOnCpu() const {
  VisitType(input.type, [&]<typename T>() {
    ParallelFor(input.rows, CostOfSample(shape), [&](int64_t begin, int64_t end) {
      std::vector<float> sum(shape.dim);
      for (int64_t row = begin; row < end; ++row) {
        BackwardSample(shape, input.At<T>(row), grad_output.At<T>(row), grad_input.At<T>(row),
                       sum.data());
      }
    });
  });
}

}  // namespace shoal
