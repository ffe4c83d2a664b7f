#include "kernels/jagged/pooled_vectors.h"

#include <span>
#include <vector>

#include "kernels/jagged/wire_type.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

template <typename To, typename From>
void MoveValues(To* to, const From* from, int count, float scale) {
#pragma omp simd
  for (int k = 0; k < count; ++k) Store(to + k, scale * Load(from + k));
}

template <typename From>
void AddValues(float* sum, const From* from, int count) {
#pragma omp simd
  for (int k = 0; k < count; ++k) sum[k] += Load(from + k);
}

// Calls body(block, begin, end) on runs of each block's rows.
void ForEachRows(const PartialLayout& layout, int64_t cost, const auto& body) {
  ParallelForCells(layout.block_count, layout.most_rows, cost, [&](int index, int begin, int end) {
    body(layout.blocks[index], begin, std::min(end, layout.blocks[index].rows));
  });
}

template <typename W, typename T>
void MovePartialRows(const MovePartialSums& op, const PartialBlock& block, int begin, int end) {
  std::vector<float> sum(block.width);
  for (int32_t row = begin; row < end; ++row) {
    T* placed = op.matrix.At<T>(block.first_row + row, block.column);
    if (op.to_message) {
      op.ForEachVector<W>(block, row,
                          [&](W* sent) { MoveValues(sent, placed, block.width, op.scale); });
      continue;
    }
    std::ranges::fill(sum, 0);
    const bool any = op.ForEachVector<W>(
        block, row, [&](const W* sent) { AddValues(sum.data(), sent, block.width); });
    if (any || op.writes_zeros) MoveValues(placed, sum.data(), block.width, op.scale);
  }
}

template <typename W, typename T>
void MovePooledRow(const PermutePooled& op, int group, int64_t row, std::vector<float>& sum) {
  const std::span blocks(op.FirstOf(group), op.FirstOf(group + 1));
  const int width = blocks[0].width;
  T* placed = op.matrix.At<T>(row, blocks[0].column);
  if (op.to_message) {
    for (const PooledBlock& block : blocks) {
      MoveValues(op.InMessage<W>(block, row), placed, width, op.scale);
    }
    return;
  }
  if (blocks.size() == 1)
    return MoveValues(placed, op.InMessage<W>(blocks[0], row), width, op.scale);
  sum.assign(width, 0);
  for (const PooledBlock& block : blocks) AddValues(sum.data(), op.InMessage<W>(block, row), width);
  MoveValues(placed, sum.data(), width, op.scale);
}

}  // namespace

void PermutePooled::RunOnCpu() const {
  VisitWireTypes(message_type, matrix.type, [&]<typename W, typename T>() {
    ParallelFor(matrix.rows, matrix.cols, [&](int64_t begin, int64_t end) {
      std::vector<float> sum;
      for (int64_t row = begin; row < end; ++row) {
        for (int group = 0; group < block_count; ++group)
          MovePooledRow<W, T>(*this, group, row, sum);
      }
    });
  });
}

void MeasurePartialSums::RunOnCpu() const {
  ForEachRows(layout, 4, [&](const PartialBlock& block, int begin, int end) {
    for (int32_t row = begin; row < end; ++row) Measure(block, row);
  });
}

void MovePartialSums::RunOnCpu() const {
  VisitWireTypes(message_type, matrix.type, [&]<typename W, typename T>() {
    ForEachRows(layout, 128, [&](const PartialBlock& block, int begin, int end) {
      MovePartialRows<W, T>(*this, block, begin, end);
    });
  });
}

}  // namespace shoal
