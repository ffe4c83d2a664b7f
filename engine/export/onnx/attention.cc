#include "engine/export/onnx/attention.h"

#include <utility>
#include <vector>

#include "engine/export/onnx/rows.h"

namespace shoal {

OnnxCausalAttention::OnnxCausalAttention(OnnxGraph& graph, const OnnxGraph::Value& by_sample,
                                         const OnnxGraph::Value& samples,
                                         const OnnxGraph::Value& positions, int64_t width,
                                         int64_t heads)
    : g_(graph), width_(width) {
  const auto never_empty = g_.Op("Concat", {positions, g_.Ints({0})}, {{"axis", 0}});
  const auto longest = g_.Op("Add", {g_.Op("ReduceMax", {never_empty}), g_.Int(1)});
  const auto batch = g_.Op("Shape", {by_sample});
  places_ = g_.Op("Add", {g_.Op("Mul", {samples, longest}), positions});
  const auto numbers = g_.Op("Add", {RowNumbers(g_, places_), g_.Int(1)});
  sources_ = AddIntoZeros(g_, g_.Int(0), g_.Op("Mul", {batch, longest}), places_, numbers);
  shape_ = g_.Op("Concat", {batch, longest, g_.Ints({heads, width / heads})}, {{"axis", 0}});
}

OnnxGraph::Value OnnxCausalAttention::Apply(const OnnxGraph::Value& queries,
                                            const OnnxGraph::Value& keys,
                                            const OnnxGraph::Value& values, float scale) const {
  using Order = std::vector<int64_t>;
  const Order heads_first = {0, 2, 1, 3};
  const auto padded = [&](const OnnxGraph::Value& rows, Order order) {
    const auto by_place = RowsOrZeros(g_, rows, width_, sources_);
    const auto by_head = g_.Op("Reshape", {by_place, shape_}, {{"allowzero", 1}});
    return g_.Op("Transpose", {by_head}, {{"perm", std::move(order)}});
  };
  const auto by_query = padded(queries, heads_first);
  const auto scores = g_.Op("MatMul", {by_query, padded(keys, {0, 2, 3, 1})});
  const auto weights = g_.Op("Trilu", {SiluOf(g_, scores)}, {{"upper", 0}});
  const auto sums = g_.Op("MatMul", {weights, padded(values, heads_first)});
  const auto by_place =
      g_.Op("Flatten", {g_.Op("Transpose", {sums}, {{"perm", heads_first}})}, {{"axis", 2}});
  return g_.Op("Mul", {g_.Op("Gather", {by_place, places_}), g_.Float(scale)});
}

}  // namespace shoal
