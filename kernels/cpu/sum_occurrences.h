#pragma once

#include <algorithm>

#include "kernels/row_groups.h"

namespace shoal {

// sum = Σ scale · gradient over `count` occurrences, in their order.
template <typename T>
void SumOccurrences(const T* gradients, const Occurrence* occurrences, int count, int dim,
                    float* sum) {
  std::fill_n(sum, dim, 0.0F);
  for (int i = 0; i < count; ++i) {
    const T* gradient = gradients + occurrences[i].gradient;
    const float scale = occurrences[i].scale;
#pragma omp simd
    for (int k = 0; k < dim; ++k) sum[k] += scale * Load(gradient + k);
  }
}

}  // namespace shoal
