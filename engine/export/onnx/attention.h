// HSTU's attention in ONNX, which has no jagged product. So it pads every history to the batch's
// longest, for the two products alone.
#pragma once

#include <cstdint>

#include "engine/export/onnx/graph.h"

namespace shoal {

class OnnxCausalAttention {
 public:
  // `samples` and `positions` place each row, in any order. `by_sample` is any vector of the batch.
  OnnxCausalAttention(OnnxGraph& graph, const OnnxGraph::Value& by_sample,
                      const OnnxGraph::Value& samples, const OnnxGraph::Value& positions,
                      int64_t width, int64_t heads);

  // All are [rows, width]: see kernels/attention/hstu_attention.h.
  OnnxGraph::Value Apply(const OnnxGraph::Value& queries, const OnnxGraph::Value& keys,
                         const OnnxGraph::Value& values, float scale) const;

 private:
  OnnxGraph& g_;
  int64_t width_;
  OnnxGraph::Value places_;   // [rows]: each row's place in the padded batch.
  OnnxGraph::Value sources_;  // [places]: the row there from 1, or 0 for padding.
  OnnxGraph::Value shape_;    // [batch, longest, heads, dim]
};

}  // namespace shoal
