// The tables of a model whose vectors take the same way, as one rank sees them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "sharding/exchange/hop.h"
#include "sharding/tables/local_tables.h"

namespace shoal {

// What a set holds of one batch in flight.
struct SetBatch {
  IdBatch ids;
  HopBatch hop;
};

// A step calls these in the order written, and on every rank. From Locate on, their work may be
// captured in a graph. A set leaves out the calls that it does not need.
class TableSet {
 public:
  // Its arguments must outlive it.
  TableSet(const ShardedTablesSpec& spec, const SetRoute& route, const World& world, Device& device)
      : spec_(spec), route_(route), world_(world), device_(device) {}
  virtual ~TableSet() = default;

  // Allocates this rank's shards, with their initial values.
  virtual absl::Status Build(Stream& stream) = 0;

  // These two size `batch`, which must be idle. The second is only for several ranks.
  absl::Status ReserveIds(SetBatch& batch, int64_t id_count) const {
    return tables_->Reserve(batch.ids, samples_, id_count);
  }
  virtual absl::Status SizeMessages(const BatchCounts& /*counts*/, SetBatch& /*batch*/) const {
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

 protected:
  // Whether a step updates only the rows that its ids on this rank name.
  virtual bool KnowsItsRowsAhead() const { return true; }

  // Builds the tables that pool this rank's served features into `columns` of a matrix.
  absl::Status BuildTables(Stream& stream, std::span<const int> columns, const Matrix& vectors);
  // Builds tables that this rank holds whole, and that pool its samples into the destination.
  absl::Status BuildWholeTables(Stream& stream);

  const ShardedTablesSpec& spec_;
  const SetRoute& route_;
  const World& world_;
  Device& device_;
  std::unique_ptr<Hop> node_hop_;
  std::unique_ptr<Hop> last_hop_;

 private:
  std::unique_ptr<LocalTables> tables_;
  int64_t samples_ = 0;
};

}  // namespace shoal
