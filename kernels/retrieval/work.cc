#include "kernels/retrieval/work.h"

namespace shoal {
namespace {

// The work of `products` between all queries and `others` rows, which moves `rows` vectors.
KernelWork AllPairsWork(const char* name, const Matrix& queries, int64_t others, int products,
                        int64_t rows) {
  const auto dim = static_cast<double>(queries.cols);
  return {.name = name,
          .bytes = static_cast<double>(rows * SizeOf(queries.type)) * dim,
          .flops = 2 * products * static_cast<double>(queries.rows * others) * dim,
          .arithmetic = queries.type == DType::kFp32 ? kFp32Products : kBf16Products};
}

}  // namespace

KernelWork WorkOf(const CandidateSoftmax& op) {
  const int64_t candidates = op.candidates.values.rows;
  const int64_t rows = op.queries.values.rows + op.positives.rows + candidates;
  return AllPairsWork("CandidateSoftmax", op.queries.values, candidates, op.has_gradients() ? 3 : 1,
                      op.has_gradients() ? 2 * rows : rows);
}

KernelWork WorkOf(const CountItemsAhead& op) {
  const int64_t items = op.items.values.rows;
  return AllPairsWork("CountItemsAhead", op.queries.values, items, /*products=*/1,
                      2 * op.queries.values.rows + items);
}

}  // namespace shoal
