// What ONNX rules do with the rows of a matrix, which are samples or the tokens of jagged bags.
#pragma once

#include <cstdint>

#include "engine/export/onnx/graph.h"

namespace shoal {

// Rows that lie one bag after another. All are int64.
struct OnnxBags {
  OnnxGraph::Value lengths;  // [batch]
  OnnxGraph::Value ends;     // [batch]: the row after each bag.
  OnnxGraph::Value samples;  // [rows]: each row's bag.
};

// The bags of the vector `ids`. A run that reads a sample's value by `samples` fails unless the
// lengths add up to the number of ids.
OnnxBags FindBags(OnnxGraph& g, const OnnxGraph::Value& lengths, const OnnxGraph::Value& ids);
// [rows]: each row's place in its bag.
OnnxGraph::Value PositionsIn(OnnxGraph& g, const OnnxBags& bags);
// [batch, width]: the sum of each bag's rows, in their order.
OnnxGraph::Value SumBags(OnnxGraph& g, const OnnxBags& bags, const OnnxGraph::Value& rows,
                         int64_t width);
// [batch, width]: the row of each bag that `later` more follow, or zeros if the bag is too short.
OnnxGraph::Value TokenFromEnd(OnnxGraph& g, const OnnxBags& bags, const OnnxGraph::Value& rows,
                              int64_t width, int64_t later);

// Gathers rows by their numbers from 1. The number 0 gives zeros.
OnnxGraph::Value RowsOrZeros(OnnxGraph& g, const OnnxGraph::Value& rows, int64_t width,
                             const OnnxGraph::Value& numbers);
// Zeros of `shape`, with each update added at its index along the first axis.
OnnxGraph::Value AddIntoZeros(OnnxGraph& g, const OnnxGraph::Value& zero,
                              const OnnxGraph::Value& shape, const OnnxGraph::Value& indices,
                              const OnnxGraph::Value& updates);

// The numbers 0, 1, 2, ..., one for each element of `vector`.
OnnxGraph::Value RowNumbers(OnnxGraph& g, const OnnxGraph::Value& vector);
// The shape of a matrix with a row for each element of `vector`.
OnnxGraph::Value ShapeOfRows(OnnxGraph& g, const OnnxGraph::Value& vector, int64_t width);
// The elements of `vector` as a matrix of one column.
OnnxGraph::Value AsColumn(OnnxGraph& g, const OnnxGraph::Value& vector);
OnnxGraph::Value SliceAlong(OnnxGraph& g, const OnnxGraph::Value& x, int64_t axis, int64_t begin,
                            int64_t end);

// ONNX counts a negative index from the end. This moves it past every end, where it is an error.
OnnxGraph::Value RefuseNegative(OnnxGraph& g, const OnnxGraph::Value& x);
// The int64 vector `x`, in a run that fails unless `other` equals it.
OnnxGraph::Value RequireEqual(OnnxGraph& g, const OnnxGraph::Value& x,
                              const OnnxGraph::Value& other);

// A layer norm without scale and bias.
OnnxGraph::Value NormalizeRows(OnnxGraph& g, const OnnxGraph::Value& x, float epsilon);
OnnxGraph::Value SiluOf(OnnxGraph& g, const OnnxGraph::Value& x);
// [rows], with 0 where either row is zero.
OnnxGraph::Value CosineOfRows(OnnxGraph& g, const OnnxGraph::Value& a, const OnnxGraph::Value& b);

}  // namespace shoal
