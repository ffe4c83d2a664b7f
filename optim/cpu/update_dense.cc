#include "optim/update_dense.h"

#include "kernels/runtime/cpu/parallel.h"
#include "optim/dense_rules.h"

namespace shoal {

void SumSquares::RunOnCpu() const {
  ParallelFor(kParts, count / kParts, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      double sum = 0;
      for (int64_t i = count * part / kParts; i < count * (part + 1) / kParts; ++i) {
        sum += double{values[i]} * values[i];
      }
      sums[part] = static_cast<float>(sum);
    }
  });
}

void UpdateDense::RunOnCpu() const {
  if (*skip != 0) return;
  DenseRuleList::Visit(optimizer.rule, [&]<typename R>() {
    ParallelFor(count / kVector, kVector, [&](int64_t begin, int64_t end) {
      const R rule = RuleAtStep<R>(optimizer.hyper, *step);
      const float factor = GradientFactor();
      for (int64_t i = begin; i < end; ++i) Apply(rule, factor, i * kVector);
    });
  });
}

}  // namespace shoal
