// One rank's part of a collection's tables, for batches of any size in the caller's memory.
#pragma once

#include <memory>
#include <vector>

#include "engine/c_api/shoal_tables.h"
#include "engine/config/config.h"
#include "kernels/tables/map_ids.h"
#include "sharding/collectives/collectives.h"
#include "sharding/tables/local_tables.h"

namespace shoal {

// A batch whose shapes have been checked, and whose values have not.
struct LentBatch {
  IdArrays arrays;
  int64_t id_count = 0;
  Matrix vectors;
};

// Each call's work follows that of the calls before, which `stream` must already wait for.
class Lookups {
 public:
  virtual ~Lookups() = default;

  virtual absl::Status Forward(Stream& stream, const LentBatch& batch, ShoalLookup lookup) = 0;
  virtual absl::Status WeightGradient(Stream& stream, const Matrix& gradient, float* result) = 0;
  virtual absl::Status Backward(Stream& stream, const Matrix& gradient, const StepValues& step) = 0;
  // Waits for all work, and reports a bad batch that no call has yet.
  virtual absl::Status Settle(Stream& stream) = 0;

  virtual std::vector<const LocalTables*> Parts() const = 0;
};

// The arguments of the next two functions must outlive their results.

// Makes the lookups of a single rank, which use the caller's tensors and stream without a copy.
absl::StatusOr<std::unique_ptr<Lookups>> NewLoneLookups(const Config& config, const Plan& plan,
                                                        Device& device, Stream& stream);
// Makes the lookups of several ranks. They run the exchanges of training on `stream`, with every
// rank's batch padded to one size.
absl::StatusOr<std::unique_ptr<Lookups>> NewShardedLookups(const Config& config, const Plan& plan,
                                                           const World& world, Device& device,
                                                           Stream& stream,
                                                           Collectives& collectives);

// Turns the ids of a batch into rows and keys, as the features' `ids` say.
class IdMapper {
 public:
  absl::Status Build(const Config& config, const Plan& plan, Device& device, Stream& stream);
  // Whether any id differs from its row.
  bool changes_ids() const { return changes_ids_; }
  // The number of row shards, summed over all features.
  int32_t buckets() const { return buckets_; }

  // Writes 64-bit ids, and weights if there is a place for them.
  absl::StatusOr<MapIds> Map(Device& device, Stream& stream, const LentBatch& batch, int64_t* ids,
                             float* weights);

 private:
  Buffer<IdRule> rules_;
  Buffer<int32_t> offsets_;
  bool changes_ids_ = false;
  int32_t buckets_ = 0;
};

// Adds the remedy to the error for an id out of range.
absl::Status WithIdAdvice(const absl::Status& fault);

}  // namespace shoal
