#include "kernels/tables/map_ids.h"

#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

void VisitIdsOnCpu(const auto& op) {
  ParallelFor(op.count(), 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) op.Visit(i);
  });
}

}  // namespace

void MapIds::RunOnCpu() const { VisitIdsOnCpu(*this); }
void CountIds::RunOnCpu() const { VisitIdsOnCpu(*this); }

}  // namespace shoal
