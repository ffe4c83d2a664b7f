#include "kernels/tuning/ops/table_shapes.h"

#include <algorithm>

namespace shoal {

std::vector<Candidate> LaunchShapes(Stream& stream, const TableGroup& group) {
  constexpr LaunchShape kUsual;
  std::vector<Candidate> candidates;
  if (stream.cuda_queue() == nullptr) {
    for (const int32_t piece : {kUsual.piece, 2048, 8192, 131072, 524288}) {
      candidates.push_back({.name = Cat("piece", piece),
                            .setting = KernelSetting::Of(LaunchShape{.piece = piece}),
                            .metrics = {{"values_per_piece", piece}}});
    }
    return candidates;
  }
  const int32_t lanes = kRowLayouts[group.layout].lanes;
  for (const int32_t threads : {std::max(kUsual.threads, lanes), 64}) {
    if (threads < lanes) continue;
    // From one wave of resident blocks, to so many that hardly a block strides.
    for (int32_t blocks : {kUsual.blocks, 6, 8, 12, 16, 24, 48, 64, 128, 256}) {
      if (threads < kUsual.threads) blocks *= 2;
      candidates.push_back(
          {.name = Cat("threads", threads, "_blocks", blocks),
           .setting = KernelSetting::Of(LaunchShape{.threads = threads, .blocks = blocks}),
           .metrics = {{"threads", threads}, {"most_blocks_per_multiprocessor", blocks}}});
    }
  }
  return candidates;
}

std::string TableParams(const TableGroup& group, const Matrix& vectors) {
  const RowLayout layout = kRowLayouts[group.layout];
  return Cat(DTypeName(group.storage), "_tables", group.end_table - group.first_table, "_features",
             group.features, "_row", group.blocks, "x", layout.lanes, "x", layout.chunks, "x",
             layout.vector, "_", DTypeName(vectors.type), "_", vectors.rows, "x", vectors.stride,
             group.sequences > 0 ? Cat("_sequences", group.sequences) : "");
}

}  // namespace shoal
