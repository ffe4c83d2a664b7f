// The lookup and the unpacking of rows, from the operators of ONNX's opset 17.
#include <cmath>

#include "engine/export/onnx/model.h"

namespace shoal {
namespace {

using Value = OnnxGraph::Value;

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
  const Value bytes = SliceAlong(g, rows, 1, 0, ValueBytes(type, dim));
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
  return SliceAlong(g, g.Op("Flatten", {grouped}), 1, 0, dim);
}

Value Unpack(OnnxGraph& g, const Value& rows, RowType type, int dim) {
  if (type == RowType::kFp32) return rows;
  if (type == RowType::kFp16) return g.Cast(rows, OnnxType::kFloat);
  const Value ends = ScalesAndBiases(g, rows, type, dim);
  const Value codes = Codes(g, rows, type, dim);
  const Value scaled = g.Op("Mul", {codes, SliceAlong(g, ends, 1, 0, 1)});
  return g.Op("Add", {scaled, SliceAlong(g, ends, 1, 1, 2)});
}

// [ids, 1]. It is reshaped, so that a single weight is not spread over all ids.
Value WeightColumn(OnnxGraph& g, const OnnxLookup& lookup) {
  return g.Op("Reshape", {lookup.weights, ShapeOfRows(g, lookup.ids, 1)}, {{"allowzero", 1}});
}

}  // namespace

Value UnpackGroups(OnnxGraph& g, const Value& packed, int64_t inputs, int group) {
  const Value rows = g.Op("Reshape", {packed, g.Ints({-1, RowBytes(RowType::kInt4, group)})});
  const Value groups = Unpack(g, rows, RowType::kInt4, group);
  return SliceAlong(g, g.Op("Reshape", {groups, g.Ints({-1, RoundUp(inputs, group)})}), 1, 0,
                    inputs);
}

void KeepLastIds(OnnxGraph& g, int64_t most, OnnxLookup& lookup) {
  const OnnxBags bags = FindBags(g, lookup.lengths, lookup.ids);
  const Value first_kept = g.Op("Gather", {g.Op("Sub", {bags.lengths, g.Int(most)}), bags.samples});
  const Value kept = g.Op("GreaterOrEqual", {PositionsIn(g, bags), first_kept});
  const auto keep = [&](const Value& by_id) {
    return g.Op("Compress", {by_id, kept}, {{"axis", 0}});
  };
  if (!lookup.weights.empty()) lookup.weights = keep(WeightColumn(g, lookup));
  lookup.ids = keep(lookup.ids);
  lookup.lengths = g.Op("Min", {lookup.lengths, g.Int(most)});
}

Value AddLookup(OnnxGraph& g, const OnnxLookup& lookup) {
  // An id without a row is dropped with its weight and its bag's number. It stays in `lengths`.
  const Value has_row =
      lookup.keyed ? g.Op("Not", {g.Op("Equal", {lookup.ids, g.Int(kOnnxNoRow)})}) : Value();
  const auto with_rows = [&](const Value& by_id) {
    return lookup.keyed ? g.Op("Compress", {by_id, has_row}, {{"axis", 0}}) : by_id;
  };
  const Value rows = g.Op("Gather", {lookup.table, RefuseNegative(g, with_rows(lookup.ids))});
  Value vectors = Unpack(g, rows, lookup.type, lookup.dim);
  if (lookup.pooling == Pooling::kNone) {
    if (!lookup.keyed) return vectors;
    const Value numbers = g.Cast(has_row, OnnxType::kInt64);
    return RowsOrZeros(g, vectors, lookup.dim,
                       g.Op("Mul", {g.Op("CumSum", {numbers, g.Int(0)}), numbers}));
  }
  if (!lookup.weights.empty()) vectors = g.Op("Mul", {vectors, with_rows(WeightColumn(g, lookup))});
  OnnxBags bags = FindBags(g, lookup.lengths, lookup.ids);
  bags.samples = with_rows(bags.samples);
  Value sums = SumBags(g, bags, vectors, lookup.dim);
  if (lookup.pooling == Pooling::kSum) return sums;
  const Value divisors = g.Op("Max", {g.Cast(lookup.lengths, OnnxType::kFloat), g.Float(1)});
  return g.Op("Div", {sums, AsColumn(g, divisors)});
}

}  // namespace shoal
