// A set whose shards each live on one rank, which pools for the whole global batch.
#pragma once

#include "kernels/runtime/arena.h"
#include "sharding/exchange/id_exchange.h"
#include "sharding/sets/table_set.h"

namespace shoal {

class OwnedTables : public TableSet {
 public:
  OwnedTables(const ShardedTablesSpec& spec, Links& links, Device& device)
      : TableSet(spec, links, device), ids_(links, device, route_), storage_(device) {}

  std::optional<bool> SwapCounts(bool failed, SetBatch& out) override {
    return ids_.SwapCounts(failed, out.most_ids);
  }
  absl::Status MakeRoomForArrivals(SetBatch& out) override;
  void AddIdExchanges(std::vector<AllToAll>& exchanges) const override {
    ids_.AddExchanges(exchanges);
  }
  void Pool(Stream& stream, const SetBatch& batch) const override;
  void AddVectorExchange(const SetBatch& batch, bool gradients,
                         std::vector<AllToAll>& exchanges) const override;
  void PlaceVectors(Stream& stream, const SetBatch& batch) const override;
  void PackGradients(Stream& stream, const SetBatch& batch) const override;
  void Update(Stream& stream, const SetBatch& batch, const StepValues* step,
              const int32_t* skip) const override;

 protected:
  // One side of the exchange of vectors.
  enum class Side { kOwner, kSamples };

  // Copies between that side's matrix and its message.
  virtual void Move(Stream& stream, const SetBatch& batch, Side side, bool to_message) const = 0;
  virtual Messages MessagesAt(const SetBatch& batch, Side side, bool gradients) const = 0;

  // How values are scaled on their way into a message, or out of it.
  float Scale(Side side, bool to_message) const {
    const bool gradients = to_message == (side == Side::kSamples);
    const float scale = gradients ? spec().wire.gradient_scale : 1;
    return to_message ? scale : 1 / scale;
  }
  const Matrix& MatrixAt(Side side, bool to_message) const {
    if (side == Side::kOwner) return to_message ? values_ : gradient_;
    return to_message ? spec().destination.gradient : spec().destination.values;
  }

  // With `bucketized`, each shard of a feature has a source of its own. Otherwise a source is the
  // feature's number.
  absl::Status BuildOwned(Stream& stream, std::span<const int> features, bool bucketized,
                          BagFormat format);

  Route route_;
  IdExchange ids_;
  Arena storage_;
  std::vector<int> columns_;  // The first column of each served feature in the next two.
  Matrix values_;
  Matrix gradient_;
};

std::unique_ptr<TableSet> NewColumnTables(const ShardedTablesSpec& spec, Links& links,
                                          Device& device);
std::unique_ptr<TableSet> NewRowTables(const ShardedTablesSpec& spec, Links& links, Device& device);

}  // namespace shoal
