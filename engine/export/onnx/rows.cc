#include "engine/export/onnx/rows.h"

#include <limits>
#include <vector>

#include "sharding/table_spec.h"

namespace shoal {
namespace {

using Value = OnnxGraph::Value;

}  // namespace

// An id's bag is the number of bags that end at or before it. Lengths that add up to too many ids
// index past `ends_here`, and those that add up to too few name a bag past the batch.
OnnxBags FindBags(OnnxGraph& g, const Value& lengths, const Value& ids) {
  const Value ends = g.Op("CumSum", {RefuseNegative(g, lengths), g.Int(0)});
  const Value places = g.Op("Add", {g.Op("Shape", {ids}), g.Int(1)});
  const Value ones = g.Op("Expand", {g.Int(1), g.Op("Shape", {lengths})});
  const Value ends_here = AddIntoZeros(g, g.Int(0), places, ends, ones);
  return {lengths, ends, SliceAlong(g, g.Op("CumSum", {ends_here, g.Int(0)}), 0, 0, -1)};
}

Value PositionsIn(OnnxGraph& g, const OnnxBags& bags) {
  const Value starts = g.Op("Gather", {g.Op("Sub", {bags.ends, bags.lengths}), bags.samples});
  return g.Op("Sub", {RowNumbers(g, bags.samples), starts});
}

Value SumBags(OnnxGraph& g, const OnnxBags& bags, const Value& rows, int64_t width) {
  const Value by_value =
      g.Op("Expand", {AsColumn(g, bags.samples), ShapeOfRows(g, bags.samples, width)});
  return AddIntoZeros(g, g.Float(0), ShapeOfRows(g, bags.lengths, width), by_value, rows);
}

Value TokenFromEnd(OnnxGraph& g, const OnnxBags& bags, const Value& rows, int64_t width,
                   int64_t later) {
  const Value has_it = g.Op("Greater", {bags.lengths, g.Int(later)});
  const Value numbers = g.Op("Where", {has_it, g.Op("Sub", {bags.ends, g.Int(later)}), g.Int(0)});
  return RowsOrZeros(g, rows, width, numbers);
}

Value RowsOrZeros(OnnxGraph& g, const Value& rows, int64_t width, const Value& numbers) {
  const Value zeros = g.Op("Expand", {g.Float(0), g.Ints({1, width})});
  return g.Op("Gather", {g.Op("Concat", {zeros, rows}, {{"axis", 0}}), numbers});
}

// ScatterElements adds in order, where onnxruntime may spread a ScatterND over threads.
Value AddIntoZeros(OnnxGraph& g, const Value& zero, const Value& shape, const Value& indices,
                   const Value& updates) {
  return g.Op("ScatterElements", {g.Op("Expand", {zero, shape}), indices, updates},
              {{"reduction", "add"}});
}

Value RowNumbers(OnnxGraph& g, const Value& vector) {
  return g.Op("Range", {g.Int(0), g.Op("Size", {vector}), g.Int(1)});
}

Value ShapeOfRows(OnnxGraph& g, const Value& vector, int64_t width) {
  return g.Op("Concat", {g.Op("Shape", {vector}), g.Ints({width})}, {{"axis", 0}});
}

Value AsColumn(OnnxGraph& g, const Value& vector) {
  return g.Op("Unsqueeze", {vector, g.Ints({1})});
}

Value SliceAlong(OnnxGraph& g, const Value& x, int64_t axis, int64_t begin, int64_t end) {
  return g.Op("Slice", {x, g.Ints({begin}), g.Ints({end}), g.Ints({axis})});
}

Value RefuseNegative(OnnxGraph& g, const Value& x) {
  return g.Op("Where", {g.Op("Less", {x, g.Int(0)}), g.Int(kMaxRows), x});
}

// Any difference indexes past the end of a list of one zero.
Value RequireEqual(OnnxGraph& g, const Value& x, const Value& other) {
  const Value differences = g.Op("Abs", {g.Op("Sub", {x, other})});
  return g.Op("Add", {x, g.Op("Gather", {g.Ints({0}), differences})});
}

Value NormalizeRows(OnnxGraph& g, const Value& x, float epsilon) {
  const auto mean = [&](const Value& values) {
    return g.Op("ReduceMean", {values}, {{"axes", std::vector<int64_t>{1}}});
  };
  const Value centred = g.Op("Sub", {x, mean(x)});
  const Value variance = g.Op("Add", {mean(g.Op("Mul", {centred, centred})), g.Float(epsilon)});
  return g.Op("Div", {centred, g.Op("Sqrt", {variance})});
}

Value SiluOf(OnnxGraph& g, const Value& x) { return g.Op("Mul", {x, g.Op("Sigmoid", {x})}); }

Value CosineOfRows(OnnxGraph& g, const Value& a, const Value& b) {
  const auto dot = [&](const Value& x, const Value& y) {
    return g.Op("ReduceSum", {g.Op("Mul", {x, y}), g.Ints({1})}, {{"keepdims", 0}});
  };
  const Value length_of_a = g.Op("Sqrt", {dot(a, a)});
  const Value lengths = g.Op("Mul", {length_of_a, g.Op("Sqrt", {dot(b, b)})});
  const Value divisors = g.Op("Max", {lengths, g.Float(std::numeric_limits<float>::min())});
  return g.Op("Div", {dot(a, b), divisors});
}

}  // namespace shoal
