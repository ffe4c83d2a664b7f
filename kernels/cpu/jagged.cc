#include "kernels/jagged.h"

#include <cstring>
#include <numeric>

#include "kernels/cpu/parallel.h"

namespace shoal {

void CompleteCumsum::RunOnCpu() const {
  offsets[0] = 0;
  // Unsigned, so that bad lengths wrap as they do on a GPU.
  std::inclusive_scan(lengths, lengths + count, offsets + 1, std::plus<uint32_t>(), 0U);
}

void JaggedPermute::RunOnCpu() const {
  ParallelFor(elements, 1, [&](int64_t begin, int64_t end) {
    int64_t segment =
        std::upper_bound(output_offsets, output_offsets + segments, begin) - output_offsets - 1;
    for (; begin < end; ++segment) {
      const int64_t count = std::min(end, output_offsets[segment + 1]) - begin;
      const int64_t from = input_offsets[permute[segment]] + begin - output_offsets[segment];
      std::memcpy(static_cast<std::byte*>(output) + begin * element_bytes,
                  static_cast<const std::byte*>(input) + from * element_bytes,
                  count * element_bytes);
      begin += count;
    }
  });
}

void PermutePooled::RunOnCpu() const {
  VisitType(matrix.type, [&]<typename T>() {
    ParallelFor(matrix.rows, matrix.cols, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (const PooledBlock* block = blocks; block < blocks + block_count; ++block) {
          T* sent = static_cast<T*>(message) + block->message_offset + row * block->message_stride;
          T* placed = matrix.At<T>(row, block->column);
          std::copy_n(to_message ? placed : sent, block->width, to_message ? sent : placed);
        }
      }
    });
  });
}

}  // namespace shoal
