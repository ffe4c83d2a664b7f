#include "kernels/row_swap.h"

#include <cstring>

#include "kernels/cpu/parallel.h"

namespace shoal {

template <typename Source>
void MoveRows<Source>::RunOnCpu() const {
  ParallelFor(source.Count(pool), pool.part_bytes[0] / 2, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const RowMove move = source.Take(pool, i);
      for (int part = 0; part < RowArrays::kParts; ++part) {
        const int32_t bytes = pool.part_bytes[part];
        if (bytes == 0) continue;
        if (std::byte* out = OnHost(move.out, part))
          std::memcpy(out, InCache(move.slot, part), bytes);
        if (std::byte* in = OnHost(move.in, part)) std::memcpy(InCache(move.slot, part), in, bytes);
      }
    }
  });
}

template void MoveRows<BatchSwaps>::RunOnCpu() const;
template void MoveRows<CachedRows>::RunOnCpu() const;

}  // namespace shoal
