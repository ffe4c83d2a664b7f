// A set whose shards each live on one rank, which pools for the whole global batch.
#pragma once

#include "kernels/runtime/arena.h"
#include "sharding/sets/table_set.h"

namespace shoal {

class OwnedTables : public TableSet {
 public:
  using TableSet::TableSet;

  absl::Status Build(Stream& stream) override;
  bool MayGrow(const BatchCounts& counts, SetBatch& batch) const override;
  absl::Status SizeMessages(Stream& stream, const BatchCounts& counts,
                            SetBatch& batch) const override;
  void Locate(Stream& stream, const int32_t* served_lengths, const int32_t* bucket_lengths,
              const SetBatch& batch) const override {
    if (last_hop_ != nullptr) last_hop_->Locate(stream, served_lengths, bucket_lengths, batch.hop);
  }
  void Pool(Stream& stream, const SetBatch& batch) const override;
  void RelayVectors(Stream& stream, const SetBatch& batch) const override;
  void PlaceVectors(Stream& stream, const SetBatch& batch) const override;
  void PackGradients(Stream& stream, const SetBatch& batch) const override;
  void RelayGradients(Stream& stream, const SetBatch& batch) const override;
  void Update(Stream& stream, const SetBatch& batch, const StepValues* step,
              const int32_t* skip) const override;
  PooledMatrices TokensOf(const SetBatch& batch, int32_t feature) const override {
    return {batch.tokens.matrices[feature], batch.tokens.matrices[feature]};
  }

 private:
  // The shapes of a rank's ServedTokens::matrices.
  std::vector<Matrix> TokenShapes(const BatchCounts& counts, int rank) const;
  // The values before them.
  int64_t PooledValues(int rank) const;
  // The pooled matrix's shape, at the start of the batch's tokens.
  Matrix AtTokens(const SetBatch& batch) const;
  PooledMatrices NewMatrices(int64_t rows, int width);
  absl::Status BuildDirectHop(Stream& stream);
  absl::Status BuildRelayedHops(Stream& stream);
  // A set without pooled features has no hop.
  const Hop* first_hop() const { return node_hop_ != nullptr ? node_hop_.get() : last_hop_.get(); }

  Arena storage_ = Arena(device_);
  PooledMatrices owned_;     // Each served pooled feature's columns, side by side.
  bool has_tokens_ = false;  // Whether any rank serves a sequence or negatives in this set.
};

}  // namespace shoal
