// The rows that a rank fetches from shards for the sequences of its own samples.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sharding/sets/table_set.h"

namespace shoal {

// What FetchedRows holds of one batch in flight.
struct FetchedBatch {
  // Columns of consecutive fetched rows, and the part of a message that has them.
  struct Piece {
    Matrix message;
    int64_t first_row = 0;
    int first_col = 0;
  };
  struct Sequence {
    std::vector<Piece> pieces;
    std::vector<int64_t> served_bytes;  // By rank: what this rank's shard answers.
    std::vector<int64_t> fetched_bytes;
  };

  std::vector<Sequence> sequences;
  Buffer<int32_t> lengths;
  Buffer<int32_t> slots;
  IdBatch ids;
};

// Each id of a RoutedSequence is answered once, straight from its shards. The answers form a small
// table, whose ids are the tokens' slots. So the table kernels spread them over the tokens, and sum
// each one's gradients as they do any row's: in a fixed order, and in pieces if it is hot.
class FetchedRows {
 public:
  // Its arguments must outlive it.
  FetchedRows(const ShardedTablesSpec& spec, const Routes& routes,
              const std::vector<std::unique_ptr<TableSet>>& sets, const World& world,
              Device& device)
      : spec_(spec), routes_(routes), sets_(sets), world_(world), device_(device) {}
  absl::Status Build(Stream& stream);

  // Allocates only on the first call for `fetched`, which must be idle.
  absl::Status Load(Stream& stream, const Batch& batch, const BatchCounts& counts,
                    FetchedBatch& fetched) const;
  void Prepare(Stream& stream, FetchedBatch& fetched, bool for_update) const;

  // Adds one exchange for each sequence.
  void ListExchanges(std::span<const SetBatch> batches, const FetchedBatch& fetched, bool gradients,
                     std::vector<AllToAll>& exchanges) const;
  // The first copies the messages' vectors to the tokens. The second sums the tokens' gradients
  // into the messages.
  void PlaceVectors(Stream& stream, const FetchedBatch& fetched) const;
  void PackGradients(Stream& stream, const FetchedBatch& fetched, const StepValues* step) const;

 private:
  struct Sequence {
    int feature = 0;
    int set = 0;
    std::vector<const Served*> served;  // By rank; null for one without a shard.
    int32_t local_feature = 0;     // Its number in the set's LocalTables, if this rank has one.
    std::byte* message = nullptr;  // [the shard's rank][id][the shard's padded columns]
  };

  void LayOut(const Sequence& sequence, const BatchCounts& counts,
              FetchedBatch::Sequence& layout) const;
  int64_t samples() const { return spec_.destination.values.rows; }

  const ShardedTablesSpec& spec_;
  const Routes& routes_;
  const std::vector<std::unique_ptr<TableSet>>& sets_;
  const World& world_;
  Device& device_;
  Arena storage_ = Arena(device_);
  std::vector<Sequence> sequences_;  // In the order of the features, as are the tables.
  int64_t most_tokens_ = 0;
  std::unique_ptr<LocalTables> tables_;
  const int32_t* zero_ = nullptr;  // The sums change no weight, so they are never skipped.
};

}  // namespace shoal
