// All tables of a model that runs on one rank. Nothing moves: they work on the destination itself.
#pragma once

#include "sharding/sets/table_set.h"

namespace shoal {

class LoneTables : public TableSet {
 public:
  using TableSet::TableSet;

  absl::Status Build(Stream& stream, std::span<const int> features) override {
    weighted_ = FormatFor(features).weighted;
    return BuildWholeTables(stream, features);
  }
  absl::Status PackIds(Stream& stream, const Batch& batch, const BagsIn& /*slice*/,
                       SetBatch& out) override {
    SHOAL_RETURN_IF_ERROR(out.bags.Upload(device(), stream, batch, weighted_));
    return ReserveIds(out);
  }
  void PoolLocally(Stream& stream, const SetBatch& batch) const override {
    tables().Lookup(stream, batch.ids, spec().destination.values);
  }
  void Update(Stream& stream, const SetBatch& batch, const StepValues* step,
              const int32_t* skip) const override {
    tables().Update(stream, batch.ids, spec().destination.gradient, step, skip);
  }

 private:
  bool weighted_ = false;
};

}  // namespace shoal
