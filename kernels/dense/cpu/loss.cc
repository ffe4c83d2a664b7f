#include "kernels/dense/loss.h"

#include <numeric>

namespace shoal {

void SumVector::RunOnCpu() const {
  *sum = static_cast<float>(std::accumulate(values, values + count, 0.0));
}

void FlagNonFinite::RunOnCpu() const { *flag = std::isfinite(*value) ? 0 : 1; }

}  // namespace shoal
