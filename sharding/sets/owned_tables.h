// A set whose shards each live on one rank, which pools for the whole global batch.
#pragma once

#include "kernels/runtime/arena.h"
#include "sharding/sets/table_set.h"

namespace shoal {

class OwnedTables : public TableSet {
 public:
  using TableSet::TableSet;

  absl::Status Build(Stream& stream) override;
  absl::Status SizeMessages(const BatchCounts& counts, SetBatch& batch) const override {
    return last_hop_->Size(counts, batch.hop);
  }
  void Locate(Stream& stream, const int32_t* served_lengths, const int32_t* bucket_lengths,
              const SetBatch& batch) const override {
    last_hop_->Locate(stream, served_lengths, bucket_lengths, batch.hop);
  }
  void Pool(Stream& stream, const SetBatch& batch) const override;
  void RelayVectors(Stream& stream, const SetBatch& batch) const override;
  void PlaceVectors(Stream& stream, const SetBatch& batch) const override;
  void PackGradients(Stream& stream, const SetBatch& batch) const override;
  void RelayGradients(Stream& stream, const SetBatch& batch) const override;
  void Update(Stream& stream, const SetBatch& batch, const StepValues* step,
              const int32_t* skip) const override;

 private:
  PooledMatrices NewMatrices(int64_t rows, int width);
  absl::Status BuildDirectHop(Stream& stream);
  absl::Status BuildRelayedHops(Stream& stream);
  const Hop& first_hop() const { return node_hop_ != nullptr ? *node_hop_ : *last_hop_; }

  Arena storage_ = Arena(device_);
  PooledMatrices owned_;  // Each served feature's columns, side by side.
};

}  // namespace shoal
