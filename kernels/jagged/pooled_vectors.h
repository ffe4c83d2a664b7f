// Moves pooled vectors between a matrix and the flat messages that travel between ranks. Values are
// multiplied by `scale` on the way, and rounded to the type of where they go.
#pragma once

#include <cstdint>

#include "kernels/runtime/matrix.h"

namespace shoal {

// Some columns of a matrix, and their place in a message.
struct PooledBlock {
  int64_t message_offset = 0;  // In elements, as is the stride.
  int32_t message_stride = 0;
  int32_t column = 0;
  int32_t width = 0;
};

// FBGEMM's permute_pooled_embs: blocks go from the message to the matrix, or gradients back.
struct PermutePooled {
  const PooledBlock* blocks = nullptr;
  int block_count = 0;
  void* message = nullptr;
  DType message_type = DType::kFp32;
  Matrix matrix;
  bool to_message = false;
  float scale = 1;
  // If given, block_count groups of blocks with the same columns start at these, with one more for
  // the end. The matrix gets a group's sum, in fp32 and in order, and each block the gradient.
  const int32_t* groups = nullptr;

  SHOAL_HOST_DEVICE const PooledBlock* FirstOf(int group) const {
    return blocks + (groups != nullptr ? groups[group] : group);
  }
  template <typename W>
  SHOAL_HOST_DEVICE W* InMessage(const PooledBlock& block, int64_t row) const {
    return static_cast<W*>(message) + block.message_offset + row * block.message_stride;
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// A rectangle of a matrix. Each of its rows has one bag in each of its sources.
struct PartialBlock {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t column = 0;
  int32_t width = 0;
  int32_t first_source = 0;
  int32_t end_source = 0;
};

// A message that holds a vector for each bag that is not empty, in the order of the bags.
struct PartialLayout {
  const PartialBlock* blocks = nullptr;
  int32_t block_count = 0;
  int32_t most_rows = 0;
  const int32_t* first_bags = nullptr;  // By source: the bag of its block's first row.
  int32_t unit = 1;                     // Places count in these, so each vector starts at one.
};

// The units that each bag takes in the message. Their cumulative sum gives the places.
struct MeasurePartialSums {
  PartialLayout layout;
  const int32_t* lengths = nullptr;
  const int32_t* first_lengths = nullptr;  // By source: the length of its block's first row.
  int32_t* sizes = nullptr;

  SHOAL_HOST_DEVICE void Measure(const PartialBlock& block, int32_t row) const {
    for (int32_t source = block.first_source; source < block.end_source; ++source) {
      const bool filled = lengths[first_lengths[source] + row] > 0;
      sizes[layout.first_bags[source] + row] =
          filled ? static_cast<int32_t>(CeilDiv(block.width, layout.unit)) : 0;
    }
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// To the message: a row of a block is copied to each of its bags that is not empty. From it: the
// row becomes the sum of those bags' vectors, in fp32 and in the order of the sources.
struct MovePartialSums {
  PartialLayout layout;
  const int32_t* places = nullptr;  // By bag, and one more for the end.
  void* message = nullptr;
  DType message_type = DType::kFp32;
  Matrix matrix;
  bool to_message = false;
  bool writes_zeros = true;  // Otherwise a row with only empty bags is left alone.
  float scale = 1;

  // Calls visit(W*) with each vector that a row of a block has in the message.
  template <typename W>
  SHOAL_HOST_DEVICE bool ForEachVector(const PartialBlock& block, int32_t row,
                                       const auto& visit) const {
    bool any = false;
    for (int32_t source = block.first_source; source < block.end_source; ++source) {
      const int32_t* place = places + layout.first_bags[source] + row;
      if (place[0] == place[1]) continue;
      visit(static_cast<W*>(message) + int64_t{place[0]} * layout.unit);
      any = true;
    }
    return any;
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
