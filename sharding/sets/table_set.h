// The tables of a model that are sharded alike, as one rank sees them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "sharding/exchange/bag_buffers.h"
#include "sharding/exchange/links.h"
#include "sharding/exchange/wire.h"
#include "sharding/tables/local_tables.h"

namespace shoal {

// Where the dense layers take this rank's samples from.
struct PooledDestination {
  Matrix values;
  Matrix gradient;
  std::vector<int> feature_columns;
};

// Every rank has an equal spec, except for `destination`.
struct ShardedTablesSpec {
  std::vector<TableSpec> tables;
  std::vector<FeatureSpec> features;
  std::vector<bool> weighted;  // By feature.
  Plan plan;
  int64_t global_batch = 0;
  Wire wire;
  uint64_t seed = 0;
  PooledDestination destination;
  int batches_in_flight = 1;  // See LocalTablesSpec.
  bool memory_is_tight = false;
};

// What a set holds of one batch in flight.
struct SetBatch {
  // Where the partial sums of row shards lie in a message.
  struct Partials {
    Buffer<int32_t> places;
    std::vector<int64_t> bytes;  // By rank.
  };

  BagBuffers bags;  // The bags that this rank serves.
  IdBatch ids;
  std::vector<int64_t> most_ids;  // See IdExchange::SwapCounts.
  Partials owned;                 // The partial sums that this rank's shards send.
  Partials asked;                 // The partial sums that this rank's samples receive.
};

// A step calls these in the order written, and on every rank. From Pool on, their work may be
// captured in a graph. A set leaves out the calls that it does not need.
class TableSet {
 public:
  TableSet(const ShardedTablesSpec& spec, Links& links, Device& device)
      : spec_(spec), links_(links), device_(device) {}
  virtual ~TableSet() = default;

  // Allocates the set's part of `features`, with its initial values.
  virtual absl::Status Build(Stream& stream, std::span<const int> features) = 0;

  // These three size `out`, which must be idle. With several ranks, `slice` has the batch's bags.
  virtual absl::Status PackIds(Stream& stream, const Batch& batch, const BagsIn& slice,
                               SetBatch& out) = 0;
  // See IdExchange::SwapCounts. Empty for a set whose ids stay on their rank.
  virtual std::optional<bool> SwapCounts(bool /*failed*/, SetBatch& /*out*/) {
    return std::nullopt;
  }
  virtual absl::Status MakeRoomForArrivals(SetBatch& /*out*/) { return absl::OkStatus(); }
  virtual void AddIdExchanges(std::vector<AllToAll>& /*exchanges*/) const {}
  virtual void DeliverIds(Stream& /*stream*/, const SetBatch& /*batch*/) const {}

  // Pools for other ranks, and then for this one alone while those vectors travel.
  virtual void Pool(Stream& /*stream*/, const SetBatch& /*batch*/) const {}
  // Gradients take the same way back.
  virtual void AddVectorExchange(const SetBatch& /*batch*/, bool /*gradients*/,
                                 std::vector<AllToAll>& /*exchanges*/) const {}
  virtual void PoolLocally(Stream& /*stream*/, const SetBatch& /*batch*/) const {}
  virtual void PlaceVectors(Stream& /*stream*/, const SetBatch& /*batch*/) const {}

  virtual void PackGradients(Stream& /*stream*/, const SetBatch& /*batch*/) const {}
  virtual void Update(Stream& /*stream*/, const SetBatch& /*batch*/, const StepValues* /*step*/,
                      const int32_t* /*skip*/) const {}

  const LocalTables& tables() const { return *tables_; }

 protected:
  // Whether a step updates only the rows that its ids on this rank name.
  virtual bool KnowsItsRowsAhead() const { return true; }

  // The format of the ids on their way to the shards of `features`.
  BagFormat FormatFor(std::span<const int> features) const;
  // Builds the tables that pool `samples` bags of each of `served` into `columns` of a matrix.
  absl::Status BuildTables(Stream& stream, std::span<const Served> served,
                           std::span<const int> columns, const Matrix& vectors);
  // Builds tables that this rank holds whole, and that pool its samples into the destination.
  absl::Status BuildWholeTables(Stream& stream, std::span<const int> features);
  absl::Status ReserveIds(SetBatch& batch) const;

  const ShardedTablesSpec& spec() const { return spec_; }
  const World& world() const { return links_.world(); }
  Device& device() const { return device_; }

 private:
  const ShardedTablesSpec& spec_;
  Links& links_;
  Device& device_;
  std::unique_ptr<LocalTables> tables_;
  int64_t samples_ = 0;
};

}  // namespace shoal
