#include "kernels/retrieval/work.h"

#include "kernels/attention/work.h"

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

// Few rows have no weight, so it reads little but the weights.
KernelWork WorkOf(const CheckUnweighted& op) {
  return {"CheckUnweighted", 4 * static_cast<double>(op.values.rows)};
}
KernelWork WorkOf(const CountCandidates& op) {
  return WorkOfRows("CountCandidates", op.grid(), op.stage == CountCandidates::kClear ? 2 : 6);
}
KernelWork WorkOf(const MatchPairs& op) { return WorkOfRows("MatchPairs", op.grid(), 2); }
KernelWork WorkOf(const RepeatCandidates& op) {
  return WorkOfRows("RepeatCandidates", op.grid(), 1 + op.ranks);
}
KernelWork WorkOf(const SumGradientParts& op) {
  return WorkOfRows("SumGradientParts", op.grid(), op.part_count + (op.target.add ? 2 : 1));
}
KernelWork WorkOf(const WeighQueries& op) { return WorkOfRows("WeighQueries", op.grid(), 3); }

}  // namespace shoal
