// Tables of which every rank holds a copy.
#pragma once

#include "kernels/tables/marked_rows.h"
#include "sharding/sets/table_set.h"

namespace shoal {

// A rank pools its own samples, and sums their gradients into a table-shaped one, with a mark on
// the rows that occurred. Both are added up over the ranks, and each then applies the rule to the
// marked rows. All get the same bits, so the copies stay equal.
class ReplicatedTables : public TableSet {
 public:
  using TableSet::TableSet;

  absl::Status Build(Stream& stream) override;
  void PoolLocally(Stream& stream, const SetBatch& batch) const override;

  // These take the place of PackGradients and Update, with the sum over the ranks between them.
  void SumGradients(Stream& stream, const SetBatch& batch, const StepValues* step) const;
  const AllReduce& gradients() const { return gradients_; }
  void ApplyGradients(Stream& stream, const SetBatch& batch, const StepValues* step,
                      const int32_t* skip) const;

 private:
  bool KnowsItsRowsAhead() const override { return false; }
  absl::Status AllocateGradients(Stream& stream);

  Arena storage_ = Arena(device_);
  const int32_t* zero_ = nullptr;  // The sums change no table, so they do not wait to be skipped.
  AllReduce gradients_;            // For each table that trains, its values and then its marks.
  Buffer<TableView> sinks_;        // The tables, with gradients_ in place of their state.
  Buffer<TableView> targets_;      // The tables, for gradients that are already clamped.
  Buffer<int32_t> first_runs_;
  ListMarkedRows listing_;
};

}  // namespace shoal
