#include "kernels/attention/work.h"

#include "kernels/runtime/status.h"

namespace shoal {
namespace {

KernelWork AttentionWork(const char* name, const AttentionInputs& in, int matrices, int products) {
  double tokens = 0;
  double pairs = 0;
  for (int32_t i = 0; i < in.sequences; ++i) {
    const double length = in.host_offsets == nullptr
                              ? static_cast<double>(in.queries.rows) / in.sequences
                              : in.host_offsets[i + 1] - in.host_offsets[i];
    tokens += length;
    pairs += length * (length + 1) / 2;
  }
  const auto cols = static_cast<double>(in.queries.cols);
  return {.name = name,
          .bytes = matrices * tokens * cols * static_cast<double>(SizeOf(in.queries.type)),
          .flops = 2 * products * pairs * cols,
          .arithmetic = in.queries.type == DType::kFp32 ? kFp32Products : kBf16Products};
}

// The moves are how often a token's and a query's row are read or written.
KernelWork TargetWork(const char* name, const TargetAttentionInputs& inputs, int token_moves,
                      int query_moves, int products) {
  const Histories& in = inputs.histories;
  const auto queries = static_cast<double>(in.queries.rows);
  const auto tokens = static_cast<double>(
      inputs.host_offsets == nullptr ? in.tokens.rows
                                     : inputs.host_offsets[in.queries.rows / in.queries_each]);
  const auto dim = static_cast<double>(in.queries.cols);
  // A query is multiplied by one part of the folded first layer, and each of its tokens by two.
  const double part = dim * static_cast<double>(inputs.layers[0].weights.rows);
  double per_token = 2 * part + dim;
  for (size_t i = 1; i < inputs.layers.size(); ++i) {
    const Matrix& weights = inputs.layers[i].weights;
    per_token +=
        static_cast<double>((i + 1 < inputs.layers.size() ? weights.rows : 1) * weights.cols);
  }
  return {.name = name,
          .bytes = (token_moves * tokens + query_moves * queries) * dim *
                   static_cast<double>(SizeOf(in.queries.type)),
          .flops = 2 * products * (queries * part + tokens * in.queries_each * per_token),
          .arithmetic = in.queries.type == DType::kFp32 ? kFp32Products : kBf16Products};
}

}  // namespace

KernelWork WorkOf(const HstuAttentionForward& op) {
  return AttentionWork("HstuAttentionForward", op.inputs, /*matrices=*/4, /*products=*/2);
}

// Five products are the least. The two passes do seven, which is the price of a fixed order.
KernelWork WorkOf(const HstuAttentionBackward& op) {
  return AttentionWork("HstuAttentionBackward", op.inputs, /*matrices=*/7, /*products=*/5);
}

KernelWork WorkOf(const TargetAttentionForward& op) {
  return TargetWork("TargetAttentionForward", op.inputs, /*token_moves=*/1, /*query_moves=*/2,
                    /*products=*/1);
}

// The layers are computed again, and each has two gradients.
KernelWork WorkOf(const TargetAttentionBackward& op) {
  return TargetWork("TargetAttentionBackward", op.inputs, /*token_moves=*/2, /*query_moves=*/3,
                    /*products=*/3);
}

KernelWork WorkOfRows(const char* name, const RowGrid& grid, int passes) {
  return {Cat(name, " ", grid.rows, "x", grid.width),
          static_cast<double>(passes * grid.rows * grid.width * SizeOf(grid.type))};
}

}  // namespace shoal
