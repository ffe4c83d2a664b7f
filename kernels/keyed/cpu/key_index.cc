#include "kernels/keyed/admit_keys.h"
#include "kernels/keyed/count_keys.h"
#include "kernels/keyed/draw_negatives.h"
#include "kernels/keyed/start_rows.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {

template <typename Step>
void KeyOp<Step>::RunOnCpu() const {
  ParallelFor(step.count(), 32, [&](int64_t begin, int64_t end) {
    for (auto i = static_cast<int32_t>(begin); i < end; ++i) step.Visit(i);
  });
}

template void KeyOp<FindKeys>::RunOnCpu() const;
template void KeyOp<ReserveNewcomers>::RunOnCpu() const;
template void KeyOp<ListNewcomers>::RunOnCpu() const;
template void KeyOp<ShareNewRows>::RunOnCpu() const;
template void KeyOp<OfferKeys>::RunOnCpu() const;
template void KeyOp<MergeOffers>::RunOnCpu() const;
template void KeyOp<ChooseNegatives>::RunOnCpu() const;
template void KeyOp<PlaceNegatives>::RunOnCpu() const;

void AdmitKeys::RunOnCpu() const {
  ParallelFor(work.batch.counters->busy_partitions, 1024, [&](int64_t begin, int64_t end) {
    PartitionAdmitter::Shared shared;
    for (int64_t i = begin; i < end; ++i) {
      PartitionAdmitter(work, work.batch.busy_partitions[i], 0, 1, shared).Run();
    }
  });
}

void StartRows::RunOnCpu() const {
  ParallelFor(count(), 256, [&](int64_t begin, int64_t end) {
    for (auto i = static_cast<int32_t>(begin); i < end; ++i) Start(i, 0, 1);
  });
}

void CountKeys::RunOnCpu() const {
  *counts = *table.totals;
  for (int32_t i = 0; i < table.partition_count; ++i) counts->keys += Share(i, 0, 1);
}

}  // namespace shoal
