// The negatives of all next_item tasks, as one rank sees them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sharding/exchange/links.h"
#include "sharding/sets/table_set.h"

namespace shoal {

struct NegativeDraw;

// What a batch in flight has drawn for one task.
struct DrawnIds {
  Buffer<uint64_t> ids;
  Buffer<float> biases;
};

// A shard serves negatives as one more sequence, with zeros for those that it lacks. So a sum over
// the ranks gives all of them every vector, and another gives each shard the whole gradient. Of a
// table's replicas, only one serves them. Every rank makes these calls, for each training batch.
class Negatives {
 public:
  // Its arguments must outlive it. `sets` are built by the time of Build.
  Negatives(const ShardedTablesSpec& spec, const Routes& routes,
            const std::vector<std::unique_ptr<TableSet>>& sets, Links& links, Device& device);
  absl::Status Build();
  absl::Status Reserve(std::vector<DrawnIds>& drawn) const;

  // Comes between LocalTables::Resolve and Group, on one stream for all batches.
  void Draw(Stream& stream, std::span<const SetBatch> batches, std::span<const DrawnIds> drawn,
            const StepValues* step) const;
  // Once the sets have looked up their rows, these two give every rank all the negatives' vectors.
  void StartLookup(Stream& stream, std::span<const SetBatch> batches,
                   std::span<const DrawnIds> drawn) const;
  void FinishLookup(Stream& stream) const;
  // Before the sets update their rows, these two give each shard its negatives' whole gradient.
  void StartGradients(Stream& stream) const;
  void FinishGradients(Stream& stream, std::span<const SetBatch> batches) const;

 private:
  struct Task {
    const NegativeRows* rows = nullptr;
    int32_t count = 0;
    int set = -1;         // The set whose shard on this rank serves them, if any.
    int32_t feature = 0;  // Their number among the features of that set's LocalTables.
    Shard shard;

    // Only a keyed table has offers: each shard proposes keys for the draw (see OfferKeys). They
    // are [rank][negative] as sent, and [shard][negative] as received.
    uint64_t* own_offers = nullptr;
    uint64_t* all_offers = nullptr;
    std::vector<int64_t> sent_bytes;  // By rank, as is the next.
    std::vector<int64_t> received_bytes;
    int32_t* won = nullptr;
    int32_t* won_before = nullptr;

    Matrix sum;  // With several ranks: vectors or gradients on their way, in fp32.
  };

  void AllocateOffers(Task& task);
  void ExchangeOffers(Stream& stream, std::span<const DrawnIds> drawn,
                      const StepValues* step) const;
  NegativeDraw DrawOf(const Task& task, const DrawnIds& drawn, const StepValues* step) const;
  bool alone() const { return world_.size() == 1; }

  const ShardedTablesSpec& spec_;
  const Routes& routes_;
  const std::vector<std::unique_ptr<TableSet>>& sets_;
  const World& world_;
  Device& device_;
  Arena storage_;
  std::vector<Task> tasks_;
  std::unique_ptr<Transfer> offers_;
  std::unique_ptr<Transfer> sums_;
};

}  // namespace shoal
