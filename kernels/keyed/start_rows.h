// Gives the rows of a batch's admitted keys their initial values, and clears their state.
#pragma once

#include "kernels/cache/cache_layout.h"
#include "kernels/keyed/find_keys.h"
#include "kernels/tables/stored_row.h"

namespace shoal {

// Runs in the batch's own step, before its lookup. By then earlier steps are done with a recycled
// row, and a cache has settled where it lies.
struct StartRows {
  KeyWork work;
  const HostTable* cached = nullptr;  // By table. With it, a new row's slot is marked as changed.
  int64_t most = 0;                   // As in KeyOp.

  SHOAL_HOST_DEVICE int32_t count() const { return work.batch.counters->newcomers; }

  // The lanes, a warp or one CPU thread, take the row's columns in turn.
  SHOAL_HOST_DEVICE void Start(int32_t i, int lane, int lanes) const {
    const Newcomer newcomer = work.batch.newcomers[i];
    if (newcomer.state != Newcomer::kAdmitted) return;
    const Bags& bags = work.resolved.bags;
    const int32_t number = work.TableAt(newcomer.position);
    const KeyedView& keyed = work.tables[number];
    const int64_t looked_up = work.resolved.refs[newcomer.position].address();
    const TableView& table = bags.tables[looked_up < kInCache ? number : bags.table_count + number];
    const int64_t address = looked_up % kInCache;
    if (cached != nullptr && looked_up >= kInCache && lane == 0) {
      uint32_t& use = cached[number].uses[address];
      use = RowUse(use).Dirty(true).bits();
    }
    const uint64_t row_key = Mix(keyed.init_key) ^ newcomer.key;
    for (int block = 0; block < table.blocks; ++block) {
      const auto value = [&](int col) {
        return (2 * UnitFloat(RandomBits(row_key, block * table.block_dim + col)) - 1) *
               keyed.init_range;
      };
      VisitStorage(table.storage, [&]<typename S>() {
        StoreNearest<S>(table.Block(address, block), table.block_dim, value, lane, lanes);
      });
    }
    for (int32_t k = lane; k < keyed.element_state_values; k += lanes) {
      table.element_states[address * keyed.element_state_values + k] = 0;
    }
    for (int32_t k = lane; k < keyed.row_state_values; k += lanes) {
      table.row_states[address * keyed.row_state_values + k] = 0;
    }
  }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
