#include "kernels/attention/passes.h"

#include "kernels/runtime/check.h"

namespace shoal::attention {
namespace {

// A pass whose own rows are queries, without its results.
Pass QueryPass(PassKind kind, const AttentionInputs& in, std::initializer_list<Matrix> more) {
  const Matrix& shape = in.queries;
  const auto fits = [&](const Matrix& matrix) {
    return matrix.type == shape.type && matrix.rows == shape.rows && matrix.cols == shape.cols;
  };
  SHOAL_CHECK(shape.type == DType::kFp32 || shape.type == DType::kBf16);
  SHOAL_CHECK(in.heads > 0 && shape.cols > 0 && shape.cols % in.heads == 0);
  SHOAL_CHECK(fits(in.keys) && fits(in.values) && std::ranges::all_of(more, fits));
  return {kind, in.heads, in.dim(), in.scale, {in.queries}, {in.keys, in.values}};
}

}  // namespace

std::array<Pass, 1> PassesOf(const HstuAttentionForward& op) {
  Pass pass = QueryPass(PassKind::kOutput, op.inputs, {op.output});
  pass.weighted = op.output;
  return {pass};
}

std::array<Pass, 2> PassesOf(const HstuAttentionBackward& op) {
  Pass queries = QueryPass(PassKind::kQueries, op.inputs,
                           {op.grad_output, op.grad_queries, op.grad_keys, op.grad_values});
  queries.own[1] = op.grad_output;
  queries.gradient = op.grad_queries;

  Pass keys = queries;
  keys.kind = PassKind::kKeys;
  std::swap(keys.own, keys.other);
  keys.weighted = op.grad_values;
  keys.gradient = op.grad_keys;
  return {queries, keys};
}

}  // namespace shoal::attention
