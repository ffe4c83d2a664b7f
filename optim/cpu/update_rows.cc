#include "optim/update_rows.h"

#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/sum_occurrences.h"
#include "optim/sparse_rules.h"

namespace shoal {
namespace {

// A row in place in its table. Each verb is a SIMD loop.
template <int kStates>
struct CpuRow {
  float* weights;
  float* states;
  const float* gradient;
  int dim;
  float state;

  Element Read(int k) const {
    Element e = {weights[k], gradient[k], {}};
    for (int s = 0; s < kStates; ++s) e.state[s] = states[s * dim + k];
    return e;
  }
  void Write(int k, Element e) {
    weights[k] = e.w;
    for (int s = 0; s < kStates; ++s) states[s * dim + k] = e.state[s];
  }

  void Each(const auto& change) {
    const auto changed = [&](Element e) { return change(e), e; };
#pragma omp simd
    for (int k = 0; k < dim; ++k) Write(k, changed(Read(k)));
  }

  float Sum(const auto& value) const {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int k = 0; k < dim; ++k) sum += value(Read(k));
    return sum;
  }
};

template <typename R>
void Prefetch(const TableView& table, int64_t slot) {
  const int states = R::kElementStates * table.dim;
  PrefetchRow(table.weights + slot * table.dim, table.dim);
  if constexpr (R::kElementStates > 0) PrefetchRow(table.element_states + slot * states, states);
  if constexpr (R::kRowStates > 0) PrefetchRow(table.row_states + slot, 1);
}

template <typename R, typename T>
void UpdateRuns(const UpdateRows& op, const Run* begin, const Run* end) {
  const R rule = RuleAtStep<R>(op.optimizer.hyper, *op.step);
  std::vector<float> sum(kRowLayouts[op.layout].max_dim());
  for (const Run* run = begin; run < end; ++run) {
    if (end - run > kPrefetchDistance) {
      Prefetch<R>(op.tables[run[kPrefetchDistance].table], run[kPrefetchDistance].slot);
    }
    const TableView& table = op.tables[run->table];
    const auto slot = static_cast<int64_t>(run->slot);
    const float* gradient = sum.data();
    if (run->length > kPieceSize) {
      gradient = op.groups.piece_sums + run->source * op.groups.sum_stride;
    } else {
      SumOccurrences(op.gradient.At<T>(0), op.groups.occurrences + run->source, run->length,
                     table.dim, sum.data());
    }
    CpuRow<R::kElementStates> row = {
        .weights = table.weights + slot * table.dim,
        .states = table.element_states + slot * R::kElementStates * table.dim,
        .gradient = gradient,
        .dim = table.dim,
        .state = R::kRowStates > 0 ? table.row_states[slot] : 0};
    rule(row);
    if constexpr (R::kRowStates > 0) table.row_states[slot] = row.state;
  }
}

}  // namespace

void UpdateRows::RunOnCpu() const {
  if (skipped()) return;
  const Run* runs = groups.runs + groups.first_run[first_table];
  const int64_t count = groups.first_run[end_table] - groups.first_run[first_table];
  SparseRuleList::Visit(optimizer.rule, [&]<typename R>() {
    VisitType(gradient.type, [&]<typename T>() {
      ParallelFor(count, kRowLayouts[layout].max_dim(), [&](int64_t begin, int64_t end) {
        UpdateRuns<R, T>(*this, runs + begin, runs + end);
      });
    });
  });
}

}  // namespace shoal
