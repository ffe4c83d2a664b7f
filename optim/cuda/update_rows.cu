// A group of lanes owns one row: it loads the row and its state once, sums the gradients while
// those loads are in flight, applies the rule in registers and stores the result. No two groups
// share a row, so there are no atomics.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/row_fragment.cuh"
#include "optim/sparse_rules.h"
#include "optim/update_rows.h"

namespace shoal {
namespace {

// Sum is a shuffle among the row's lanes.
template <int kLayout>
struct CudaRow {
  using Fragment = RowFragment<kLayout>;

  Fragment weights;
  Fragment gradient;
  Fragment states[kMaxElementStates];
  int dim;
  float state;

  __device__ Element Read(int i) const {
    Element e = {weights[i], gradient[i], {}};
    for (int s = 0; s < kMaxElementStates; ++s) e.state[s] = states[s][i];
    return e;
  }

  __device__ void Each(const auto& change) {
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i) {
      Element e = Read(i);
      change(e);
      weights[i] = e.w;
      for (int s = 0; s < kMaxElementStates; ++s) states[s][i] = e.state[s];
    }
  }

  __device__ float Sum(const auto& value) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < Fragment::kValues; ++i) {
      if (Fragment::Column(i / Fragment::kVector) < dim) sum += value(Read(i));
    }
    return GroupSum<Fragment::kLanes>(sum);
  }
};

template <int kLayout, typename T>
__device__ RowFragment<kLayout> SumGradients(const UpdateRows& op, const Run& run, int dim) {
  using Fragment = RowFragment<kLayout>;
  constexpr int kInFlight = 2;
  if (run.length > kPieceSize) {
    return Fragment::From(op.groups.piece_sums + run.source * op.groups.sum_stride, dim);
  }
  Fragment sum;
  for (int first = 0; first < run.length; first += kInFlight) {
    Occurrence occurrences[kInFlight] = {};
    Fragment gradients[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < run.length) occurrences[i] = op.groups.occurrences[run.source + first + i];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      gradients[i] = Fragment::From(op.gradient.At<T>(0, occurrences[i].gradient),
                                    first + i < run.length ? dim : 0);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sum.AddScaled(occurrences[i].scale, gradients[i]);
  }
  return sum;
}

template <typename R, int kLayout, typename T>
__global__ void __launch_bounds__(kBlock) UpdateRowsKernel(UpdateRows op) {
  using Fragment = RowFragment<kLayout>;
  if (op.skipped()) return;
  const R rule = RuleAtStep<R>(op.optimizer.hyper, *op.step);
  const int32_t end = op.groups.first_run[op.end_table];
  const auto stride = static_cast<int32_t>(ThreadCount() / Fragment::kLanes);
  for (int32_t i = op.groups.first_run[op.first_table] + ThreadIndex() / Fragment::kLanes; i < end;
       i += stride) {
    const Run run = op.groups.runs[i];
    const TableView& table = op.tables[run.table];
    const int dim = table.dim;
    float* weights = table.weights + run.slot * int64_t{dim};
    float* states = table.element_states + run.slot * int64_t{dim} * R::kElementStates;
    float* row_state = table.row_states + run.slot;

    CudaRow<kLayout> row = {.weights = Fragment::From(weights, dim), .dim = dim};
    for (int s = 0; s < R::kElementStates; ++s) {
      row.states[s] = Fragment::From(states + s * dim, dim);
    }
    if constexpr (R::kRowStates > 0) row.state = *row_state;
    row.gradient = SumGradients<kLayout, T>(op, run, dim);

    rule(row);

    row.weights.StoreTo(weights, dim);
    for (int s = 0; s < R::kElementStates; ++s) row.states[s].StoreTo(states + s * dim, dim);
    // A row state comes from a Sum, which every lane has joined after reading the old one.
    if (R::kRowStates > 0 && threadIdx.x % Fragment::kLanes == 0) *row_state = row.state;
  }
}

}  // namespace

void UpdateRows::RunOnCuda(CudaQueue& queue) const {
  const unsigned blocks = StridingBlocksFor(queue, max_runs * kRowLayouts[layout].lanes);
  SparseRuleList::Visit(optimizer.rule, [&]<typename R>() {
    VisitType(gradient.type, [&]<typename T>() {
      VisitRowLayout(layout, [&]<int kLayout>() {
        LaunchKernel(queue, "UpdateRows", UpdateRowsKernel<R, kLayout, T>, blocks, kBlock, *this);
      });
    });
  });
}

}  // namespace shoal
