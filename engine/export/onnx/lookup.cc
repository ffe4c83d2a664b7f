// The pooled lookup and the unpacking of rows, from the operators of ONNX's opset 17.
#include <cmath>

#include "engine/export/onnx/model.h"
#include "sharding/table_spec.h"

namespace shoal {
namespace {

using Value = OnnxGraph::Value;

Value Slice(OnnxGraph& g, const Value& x, int64_t axis, int64_t begin, int64_t end) {
  return g.Op("Slice", {x, g.Ints({begin}), g.Ints({end}), g.Ints({axis})});
}

Value Unsqueeze(OnnxGraph& g, const Value& x, int64_t axis) {
  return g.Op("Unsqueeze", {x, g.Ints({axis})});
}

// ONNX counts a negative index from the end. This moves it past every end, where it is an error.
Value RefuseNegative(OnnxGraph& g, const Value& x) {
  return g.Op("Where", {g.Op("Less", {x, g.Int(0)}), g.Int(kMaxRows), x});
}

// The finite fp32 or fp16 numbers whose bits are `bits`. The opset has no bit cast, but under one
// sign and exponent a number is linear in its fraction, and each step here is exact.
Value FloatsFromBits(OnnxGraph& g, const Value& bits, DType type) {
  const int fraction_bits = type == DType::kFp32 ? 23 : 10;
  const int exponents = type == DType::kFp32 ? 256 : 32;
  std::vector<float> starts;
  std::vector<float> steps;
  for (const float sign : {1.0F, -1.0F}) {
    for (int exponent = 0; exponent < exponents; ++exponent) {
      const int power = std::max(exponent, 1) - (exponents / 2 - 1);
      starts.push_back(exponent == 0 ? 0 : std::ldexp(sign, power));
      steps.push_back(std::ldexp(sign, power - fraction_bits));
    }
  }
  const Value unit = g.Int(int64_t{1} << fraction_bits);
  const Value head = g.Op("Div", {bits, unit});
  const Value fraction = g.Cast(g.Op("Mod", {bits, unit}), OnnxType::kFloat);
  const Value step = g.Op("Gather", {g.Floats(steps), head});
  const Value start = g.Op("Gather", {g.Floats(starts), head});
  return g.Op("Add", {g.Op("Mul", {fraction, step}), start});
}

// [ids, 2]: the scale and the bias that end each row.
Value ScalesAndBiases(OnnxGraph& g, const Value& rows, RowType type, int dim) {
  const DType stored = type == RowType::kInt8 ? DType::kFp32 : DType::kFp16;
  const int64_t first = ValueBytes(type, dim);
  const int64_t size = type == RowType::kInt8 ? 4 : 2;
  Value bits;
  for (int64_t byte = first + size - 1; byte >= first; --byte) {
    const Value pair = g.Op("Gather", {rows, g.Ints({byte, byte + size})}, {{"axis", 1}});
    const Value digit = g.Cast(pair, OnnxType::kInt64);
    bits = bits.empty() ? digit : g.Op("Add", {g.Op("Mul", {bits, g.Int(256)}), digit});
  }
  return FloatsFromBits(g, bits, stored);
}

// [ids, dim], as floats. Below 8 bits, a byte looks up its codes in a table of all 256.
Value Codes(OnnxGraph& g, const Value& rows, RowType type, int dim) {
  const Value bytes = Slice(g, rows, 1, 0, ValueBytes(type, dim));
  const int bits = BitsOf(type);
  if (bits == 8) return g.Cast(bytes, OnnxType::kFloat);
  std::vector<float> codes;
  for (int byte = 0; byte < 256; ++byte) {
    for (int shift = 0; shift < 8; shift += bits) {
      codes.push_back(static_cast<float>(byte >> shift & ((1 << bits) - 1)));
    }
  }
  const Value by_byte = g.Op("Reshape", {g.Floats(codes), g.Ints({256, 8 / bits})});
  const Value grouped = g.Op("Gather", {by_byte, g.Cast(bytes, OnnxType::kInt64)});
  return Slice(g, g.Op("Flatten", {grouped}), 1, 0, dim);
}

Value Unpack(OnnxGraph& g, const Value& rows, RowType type, int dim) {
  if (type == RowType::kFp32) return rows;
  if (type == RowType::kFp16) return g.Cast(rows, OnnxType::kFloat);
  const Value ends = ScalesAndBiases(g, rows, type, dim);
  const Value codes = Codes(g, rows, type, dim);
  const Value scaled = g.Op("Mul", {codes, Slice(g, ends, 1, 0, 1)});
  return g.Op("Add", {scaled, Slice(g, ends, 1, 1, 2)});
}

// Zeros of `shape`, with each update added at its index along the first axis. ScatterElements adds
// in order, where onnxruntime may spread a ScatterND over threads.
Value AddAt(OnnxGraph& g, const Value& zero, const Value& shape, const Value& indices,
            const Value& updates) {
  return g.Op("ScatterElements", {g.Op("Expand", {zero, shape}), indices, updates},
              {{"reduction", "add"}});
}

// An id's bag is the number of bags that end at or before it. Lengths that add up to too many ids
// index past `ends_here`, and those that add up to too few name a bag past the batch.
Value BagOfEachId(OnnxGraph& g, const Value& lengths, const Value& id_count, const Value& batch) {
  const Value ends = g.Op("CumSum", {RefuseNegative(g, lengths), g.Int(0)});
  const Value places = g.Op("Add", {id_count, g.Int(1)});
  const Value ends_here = AddAt(g, g.Int(0), places, ends, g.Op("Expand", {g.Int(1), batch}));
  return Slice(g, g.Op("CumSum", {ends_here, g.Int(0)}), 0, 0, -1);
}

}  // namespace

Value UnpackGroups(OnnxGraph& g, const Value& packed, int64_t inputs, int group) {
  const Value rows = g.Op("Reshape", {packed, g.Ints({-1, RowBytes(RowType::kInt4, group)})});
  const Value groups = Unpack(g, rows, RowType::kInt4, group);
  return Slice(g, g.Op("Reshape", {groups, g.Ints({-1, RoundUp(inputs, group)})}), 1, 0, inputs);
}

Value AddLookup(OnnxGraph& g, const OnnxLookup& lookup) {
  const Value id_count = g.Op("Shape", {lookup.ids});
  const Value batch = g.Op("Shape", {lookup.lengths});
  const auto shape = [&](const Value& rows, int64_t cols) {
    return g.Op("Concat", {rows, g.Ints({cols})}, {{"axis", 0}});
  };
  // An id without a row is dropped with its weight and its bag's number. It stays in `lengths`.
  const Value has_row =
      lookup.keyed ? g.Op("Not", {g.Op("Equal", {lookup.ids, g.Int(kOnnxNoRow)})}) : Value();
  const auto with_rows = [&](const Value& by_id) {
    return lookup.keyed ? g.Op("Compress", {by_id, has_row}, {{"axis", 0}}) : by_id;
  };
  const Value ids = with_rows(lookup.ids);
  const Value rows = g.Op("Gather", {lookup.table, RefuseNegative(g, ids)});
  Value vectors = Unpack(g, rows, lookup.type, lookup.dim);
  if (!lookup.weights.empty()) {  // Reshaped, so that a single weight is not spread over all ids.
    const Value weights = g.Op("Reshape", {lookup.weights, shape(id_count, 1)}, {{"allowzero", 1}});
    vectors = g.Op("Mul", {vectors, with_rows(weights)});
  }
  const Value bags = Unsqueeze(g, with_rows(BagOfEachId(g, lookup.lengths, id_count, batch)), 1);
  const Value row_count = lookup.keyed ? g.Op("Shape", {ids}) : id_count;
  const Value bag_of_value = g.Op("Expand", {bags, shape(row_count, lookup.dim)});
  Value sums = AddAt(g, g.Float(0), shape(batch, lookup.dim), bag_of_value, vectors);
  if (lookup.pooling == Pooling::kSum) return sums;
  const Value divisors = g.Op("Max", {g.Cast(lookup.lengths, OnnxType::kFloat), g.Float(1)});
  return g.Op("Div", {sums, Unsqueeze(g, divisors, 1)});
}

}  // namespace shoal
