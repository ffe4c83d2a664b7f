// The tables of a model whose vectors take the same way, as one rank sees them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "sharding/exchange/bag_buffers.h"
#include "sharding/exchange/hop.h"
#include "sharding/tables/local_tables.h"

namespace shoal {

// The vectors that a rank's shards look up for the sequences and the negatives of one batch. Their
// number depends on the ids. Gradients later overwrite them.
struct ServedTokens {
  // Starts with room for a copy of the pooled gradient, so that one offset names any gradient.
  Buffer<std::byte> vectors;
  std::vector<Matrix> matrices;  // By feature of the LocalTables; without data if it is pooled.
  Buffer<FeatureView> staged_features;  // Tell the kernels where those lie.
  Buffer<FeatureView> features;
  std::vector<int64_t> room;  // By rank: the values that its `vectors` hold.
};

// What a set holds of one batch in flight.
struct SetBatch {
  IdBatch ids;
  HopBatch hop;
  ServedTokens tokens;
};

// Launches a Convert, and accounts for it.
void ConvertRows(Stream& stream, const Matrix& from, const Matrix& to);

// A step calls these in the order written, and on every rank. From Locate on, their work may be
// captured in a graph. A set leaves out the calls that it does not need.
class TableSet {
 public:
  // Its arguments must outlive it.
  TableSet(const ShardedTablesSpec& spec, const SetRoute& route, const World& world, Device& device)
      : spec_(spec), route_(route), world_(world), device_(device) {}
  virtual ~TableSet() = default;

  // Makes Build keep the shards of a set with the same plan and route.
  void ShareShardsOf(const TableSet& earlier) { tables_ = earlier.tables_; }
  // Allocates this rank's shards, with their initial values.
  virtual absl::Status Build(Stream& stream) = 0;

  // As IdRouter::MayGrow, for the buffers of SizeMessages.
  virtual bool MayGrow(const BatchCounts& /*counts*/, SetBatch& /*batch*/) const { return false; }
  // These two size `batch`, which must be idle. The first also writes the bags of the negatives,
  // which are the last of `bags`. The second is only for several ranks.
  absl::Status ReserveIds(Stream& stream, const BagBuffers& bags, SetBatch& batch) const;
  virtual absl::Status SizeMessages(Stream& /*stream*/, const BatchCounts& /*counts*/,
                                    SetBatch& /*batch*/) const {
    return absl::OkStatus();
  }
  // See Hop::Locate.
  virtual void Locate(Stream& /*stream*/, const int32_t* /*served_lengths*/,
                      const int32_t* /*bucket_lengths*/, const SetBatch& /*batch*/) const {}

  // Pools for other ranks. Those vectors go to the node's relays, if the set has any, and then to
  // their samples' ranks, while this rank pools for itself alone.
  virtual void Pool(Stream& /*stream*/, const SetBatch& /*batch*/) const {}
  virtual void RelayVectors(Stream& /*stream*/, const SetBatch& /*batch*/) const {}
  virtual void PoolLocally(Stream& /*stream*/, const SetBatch& /*batch*/) const {}
  virtual void PlaceVectors(Stream& /*stream*/, const SetBatch& /*batch*/) const {}

  // Gradients take the same way back.
  virtual void PackGradients(Stream& /*stream*/, const SetBatch& /*batch*/) const {}
  virtual void RelayGradients(Stream& /*stream*/, const SetBatch& /*batch*/) const {}
  virtual void Update(Stream& /*stream*/, const SetBatch& /*batch*/, const StepValues* /*step*/,
                      const int32_t* /*skip*/) const {}

  // The hop between the shards and the relays, and the one that ends at the samples' ranks. Either
  // may be null.
  const Hop* node_hop() const { return node_hop_.get(); }
  const Hop* last_hop() const { return last_hop_.get(); }
  const LocalTables& tables() const { return *tables_; }
  // Where this rank's shard has the vectors of a sequence or of negatives, in the shard's width.
  // `feature` is its number in tables().
  virtual PooledMatrices TokensOf(const SetBatch& batch, int32_t feature) const;

 protected:
  // Whether a step updates only the rows that its ids on this rank name.
  virtual bool KnowsItsRowsAhead() const { return true; }

  // Where a feature's vectors lie; see LocalTablesSpec::Feature.
  struct Place {
    int64_t column = 0;
    int64_t stride = 0;
  };

  // Builds the tables that look up this rank's served features and then its negatives, each into
  // its place.
  absl::Status BuildTables(Stream& stream, std::span<const Place> places, const Matrix& vectors);
  // Builds tables that this rank holds whole, and that pool its samples into the destination.
  absl::Status BuildWholeTables(Stream& stream);

  const ShardedTablesSpec& spec_;
  const SetRoute& route_;
  const World& world_;
  Device& device_;
  std::unique_ptr<Hop> node_hop_;
  std::unique_ptr<Hop> last_hop_;

 private:
  std::shared_ptr<LocalTables> tables_;
  int64_t samples_ = 0;
  Buffer<int32_t> drawn_lengths_;  // A task's negatives all lie in its first bag.
};

}  // namespace shoal
