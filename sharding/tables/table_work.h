// The bytes of the table operations, for a profile. A row counts once however often it occurs.
#pragma once

#include <span>

#include "kernels/profile/work.h"
#include "optim/update_rows.h"
#include "sharding/tables/id_batch.h"

namespace shoal {

// Reads each length and id, and writes where its row is.
inline KernelWork WorkOf(const ResolveIds& op) {
  return {"ResolveIds", 4.0 * op.bags.feature_count * op.bags.samples + 16.0 * op.id_count};
}

// Reads each key, and writes its occurrence.
inline KernelWork WorkOf(const GroupByRow& op) {
  return {"GroupByRow", 16.0 * op.resolved.id_count};
}

// The host's copies of what Bags points to.
struct HostViews {
  std::span<const TableView> tables;
  std::span<const FeatureView> features;
};

// Moves the group's vectors, a word for each id, and row_bytes(table) for each row. Where its
// tables differ, each row is taken to be their mean.
inline KernelWork GroupWork(const char* name, const HostViews& views, const TableGroup& group,
                            const IdBatch& batch, const Matrix& vectors, const auto& row_bytes) {
  const ResolveIds& ids = batch.grouping.resolved;
  KernelWork work = {.name = name,
                     .first_run = batch.grouping.groups.first_run + group.first_table,
                     .end_run = batch.grouping.groups.first_run + group.end_table};
  const int count = group.end_table - group.first_table;
  for (size_t i = 0; i < views.features.size(); ++i) {
    const TableView& table = views.tables[views.features[i].table];
    if (table.group != group.index) continue;
    const double own_ids = batch.feature_ids.empty() ? 1.0 * ids.id_count / ids.bags.feature_count
                                                     : static_cast<double>(batch.feature_ids[i]);
    const double rows = views.features[i].is_sequence() ? own_ids : ids.bags.samples;
    work.bytes += 8 * own_ids + rows * static_cast<double>(table.dim() * SizeOf(vectors.type));
  }
  for (const TableView& table : views.tables.subspan(group.first_table, count)) {
    work.bytes_per_run += static_cast<double>(row_bytes(table)) / count;
  }
  return work;
}

inline KernelWork LookupWork(const HostViews& views, const TableGroup& group, const IdBatch& batch,
                             const Matrix& vectors) {
  return GroupWork("Lookup", views, group, batch, vectors,
                   [](const TableView& table) { return table.blocks * table.block_bytes; });
}

inline KernelWork WorkOf(const UpdateRows& op, const HostViews& views, const IdBatch& batch) {
  const RuleInfo& rule = SparseRules()[op.optimizer.rule];
  return GroupWork("UpdateRows", views, op.group, batch, op.gradient, [&](const TableView& table) {
    const int states = rule.element_states * table.block_dim + rule.row_states;
    return 2 * table.blocks * (table.block_bytes + 4 * states);
  });
}

}  // namespace shoal
