// The series of products and row operations, which is the same on both devices.
#include "kernels/retrieval/steps.h"

#include "kernels/dense/gemm.h"
#include "kernels/dense/workspace.h"

namespace shoal {
namespace retrieval {
namespace {

// The most items in one product. More would leave too few queries to fill a GPU's row operation.
constexpr int64_t kItemsAtOnce = 4096;

bool HasRowsLike(const Matrix& matrix, const Matrix& model) {
  return matrix.type == model.type && matrix.cols == model.cols;
}
bool HasShapeOf(const Matrix& matrix, const Matrix& model) {
  return HasRowsLike(matrix, model) && matrix.rows == model.rows;
}
void CheckVectors(const Matrix& queries, const Matrix& others) {
  SHOAL_CHECK(queries.type == DType::kFp32 || queries.type == DType::kBf16);
  SHOAL_CHECK(queries.cols > 0 && HasRowsLike(others, queries));
}

// The rows that the launches cover: whole groups, and at least one.
int64_t RowsToCover(const Workspace& space, const CountedRows& rows) {
  return PaddedWidth(std::max<int64_t>(space.CountOr(rows.count, rows.values.rows), 1));
}
int64_t RowsThatFit(int64_t bytes, int64_t row_bytes, int64_t most) {
  return std::clamp<int64_t>(bytes / row_bytes / kColumnGroup * kColumnGroup, kColumnGroup, most);
}

int64_t OperandRowBytes(const Matrix& like) {
  return PaddedWidth(like.cols) * SizeOf(like.type) + 16;
}
Operand NewOperand(Workspace& space, const Matrix& like, int64_t rows) {
  return {.values = space.NewMatrix(like.type, rows, like.cols),
          .inverse_norms = space.New<float>(rows),
          .biases = space.New<float>(rows),
          .keys = space.New<uint64_t>(rows)};
}
// As many rows from `first` on as the operand holds, and none from `end` on.
Operand RangeOf(Operand operand, int64_t first, int64_t end) {
  operand.first = first;
  operand.values.rows = std::min(operand.values.rows, end - first);
  return operand;
}

void CheckSoftmax(const CandidateSoftmax& op) {
  const Matrix& queries = op.queries.values;
  CheckVectors(queries, op.candidates.values);
  SHOAL_CHECK(op.temperature > 0 && op.loss != nullptr);
  const bool own = op.positives.cols > 0;
  SHOAL_CHECK(own ? op.has_own_positives() && HasShapeOf(op.positives, queries)
                  : !op.has_own_positives() || queries.rows == 0);
  SHOAL_CHECK(!own || op.candidate_keys == nullptr || op.positive_keys != nullptr ||
              queries.rows == 0);
  if (!op.has_gradients()) return;
  SHOAL_CHECK(HasShapeOf(op.grad_queries.values, queries));
  SHOAL_CHECK(HasShapeOf(op.grad_candidates.values, op.candidates.values));
  SHOAL_CHECK(!own || HasShapeOf(op.grad_positives.values, queries));
}

}  // namespace

void RunSteps(const CandidateSoftmax& op, CudaQueue* queue) {
  CheckSoftmax(op);
  Workspace space(queue);
  const Matrix& like = op.queries.values;
  const bool own = op.positives.cols > 0;
  const int64_t end = RowsToCover(space, op.queries);
  const int64_t cols = RowsToCover(space, op.candidates);
  const int64_t grad_cols = op.has_gradients() ? cols : 0;
  const int64_t row_bytes = 4 * (cols + PaddedWidth(like.cols)) + grad_cols * SizeOf(like.type) +
                            2 * OperandRowBytes(like) + int64_t{sizeof(QueryResult)};
  const int64_t most = RowsThatFit(space.ChunkBytes(op.chunk_bytes), row_bytes, end);

  SoftmaxRows all = {.op = op};
  Matrix query_sums;
  Matrix candidate_sums;
  double* total = nullptr;
  const bool allocated = space.Allocate([&] {
    all.queries = NewOperand(space, like, most);
    if (own) all.positives = NewOperand(space, like, most);
    all.candidates = NewOperand(space, like, cols);
    all.dots = space.NewMatrix(DType::kFp32, most, cols);
    all.grad_dots = space.NewMatrix(like.type, most, grad_cols);
    all.results = space.New<QueryResult>(most);
    query_sums = space.NewMatrix(DType::kFp32, most, like.cols);
    candidate_sums = space.NewMatrix(DType::kFp32, grad_cols, like.cols);
    total = space.New<double>(1);
  });
  if (!allocated) return;

  const Matrix& candidates = all.candidates.values;
  space.Launch(CopyOperand{
      .from = op.candidates, .to = all.candidates, .biases = op.biases, .keys = op.candidate_keys});
  for (int64_t first = 0; first < end; first += most) {
    SoftmaxRows step = all;
    step.queries = RangeOf(all.queries, first, end);
    const Matrix& queries = step.queries.values;
    space.Launch(CopyOperand{.from = op.queries, .to = step.queries, .weights = op.weights});
    if (own) {
      step.positives = RangeOf(all.positives, first, end);
      space.Launch(CopyOperand{
          .from = {op.positives, op.queries.count}, .to = step.positives, .weights = op.weights});
    }
    space.Launch(Gemm{
        .a = queries, .b = candidates, .transpose_b = true, .c = TopRows(all.dots, queries.rows)});
    space.Launch(step);
    space.Launch(AddLosses{{}, all.results, queries.rows, total, first == 0, op.loss});
    if (!op.has_gradients()) continue;

    const Matrix grad_dots = TopRows(all.grad_dots, queries.rows);
    space.Launch(Gemm{.a = grad_dots, .b = candidates, .c = TopRows(query_sums, queries.rows)});
    space.Launch(Gemm{.a = grad_dots,
                      .transpose_a = true,
                      .b = queries,
                      .c = candidate_sums,
                      .accumulate = first > 0});
    const int64_t rows = first + most < end ? most : like.rows - first;
    space.Launch(ChainNorms{
        {}, step.queries, query_sums, step.positives.values, all.results, op.grad_queries, rows});
    if (own) {
      space.Launch(
          ChainNorms{{}, step.positives, {}, queries, all.results, op.grad_positives, rows});
    }
  }
  if (op.has_gradients()) {
    space.Launch(ChainNorms{.vectors = all.candidates,
                            .sums = candidate_sums,
                            .target = op.grad_candidates,
                            .rows = op.candidates.values.rows});
  }
}

void RunSteps(const CountItemsAhead& op, CudaQueue* queue) {
  const Matrix& like = op.queries.values;
  CheckVectors(like, op.items.values);
  SHOAL_CHECK(HasShapeOf(op.true_vectors, like) && op.first_item >= 0);
  Workspace space(queue);
  const int64_t queries_end = RowsToCover(space, op.queries);
  const int64_t items_end = RowsToCover(space, op.items);
  const int64_t bytes = space.ChunkBytes(op.chunk_bytes);
  const int64_t cols =
      RowsThatFit(bytes / 8, OperandRowBytes(like), std::min(items_end, kItemsAtOnce));
  const int64_t rows =
      RowsThatFit(bytes - bytes / 8, 4 * cols + OperandRowBytes(like), queries_end);

  Operand all_queries;
  Operand all_items;
  Matrix all_dots;
  const bool allocated = space.Allocate([&] {
    all_queries = NewOperand(space, like, rows);
    all_items = NewOperand(space, like, cols);
    all_dots = space.NewMatrix(DType::kFp32, rows, cols);
  });
  if (!allocated) return;

  for (int64_t first_query = 0; first_query < queries_end; first_query += rows) {
    const Operand queries = RangeOf(all_queries, first_query, queries_end);
    space.Launch(CopyOperand{.from = op.queries, .to = queries});
    for (int64_t first_item = 0; first_item < items_end; first_item += cols) {
      const Operand items = RangeOf(all_items, first_item, items_end);
      const Matrix dots = all_dots.Block(0, 0, queries.values.rows, items.values.rows);
      space.Launch(CopyOperand{.from = op.items, .to = items, .in_use = op.in_use});
      space.Launch(Gemm{.a = queries.values, .b = items.values, .transpose_b = true, .c = dots});
      space.Launch(CountRows{{}, op, queries, items, dots});
    }
  }
}

}  // namespace retrieval

void CandidateSoftmax::RunOnCpu() const { retrieval::RunSteps(*this, nullptr); }
void CountItemsAhead::RunOnCpu() const { retrieval::RunSteps(*this, nullptr); }

}  // namespace shoal
