// The implementation of ShoalTables. engine/c_api/shoal_tables.h says what each call does.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/c_api/tables/lookups.h"
#include "engine/c_api/tables/ranks.h"
#include "engine/c_api/tables/table_state.h"
#include "io/json.h"

namespace shoal {

class Collection {
 public:
  struct BatchTensors {
    const DLTensor* lengths;
    const DLTensor* ids;
    const DLTensor* weights;
    const DLTensor* vectors;
  };
  using Receiver = absl::FunctionRef<void(const std::string& name, HostTensor tensor)>;

  static absl::StatusOr<std::unique_ptr<Collection>> Create(std::string_view config,
                                                            DLDevice device, bool sharded);

  int ranks() const { return ranks_->world().size(); }
  // Whether a call has given up on other ranks, after which MPI may still use the tables' memory.
  bool may_be_in_transit() const { return may_be_in_transit_; }

  absl::Status Forward(const BatchTensors& tensors, ShoalLookup lookup, void* cuda_stream);
  absl::Status WeightGradient(const DLTensor* gradient, const DLTensor* result, void* cuda_stream);
  absl::Status Backward(const DLTensor* gradient, float lr_factor, void* cuda_stream);

  absl::Status Read(Receiver receive);
  absl::Status Write(GivenTensors given);
  absl::StatusOr<Json> Report();

 private:
  // The shape of the last Forward's batch, for as long as its lookup is valid for a backward.
  struct LastBatch {
    int64_t samples;
    int64_t id_count;
    bool awaits_update;
  };

  absl::Status Build(const absl::Status& parsed, uint64_t setting);
  absl::Status LoadPretrained();
  // Runs one call, by itself, under this collection's deadline and threads.
  absl::Status InTurn(absl::FunctionRef<absl::Status()> call);
  // Returns the caller's stream, which waits for the one that the call before used.
  Stream& Enter(void* cuda_stream);
  // Begins a call on the state: waits for all work, and writes the caches back to their tables.
  absl::Status BeginAtRest(TablesCall call, const absl::Status& status);
  absl::Status SyncCaches(Sync sync);
  std::optional<OwnShard> ShardOf(int table) const;
  absl::StatusOr<LentBatch> ViewBatch(const BatchTensors& tensors) const;
  absl::StatusOr<Matrix> ViewVectors(const DLTensor* tensor, std::string_view name,
                                     int64_t samples) const;

  std::shared_ptr<Ranks> ranks_;
  int64_t number_ = 0;
  Config config_;
  int64_t width_ = 0;
  Plan plan_;
  DLDevice place_ = kHostDevice;
  int most_threads_ = INT32_MAX;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Lookups> lookups_;
  // Streams wait for their work when they are freed, so they go before the memory.
  std::unique_ptr<Stream> own_stream_;
  std::map<void*, std::unique_ptr<Stream>> borrowed_streams_;
  Stream* last_stream_ = nullptr;
  std::optional<LastBatch> last_;
  int64_t steps_ = 0;
  bool may_be_in_transit_ = false;
};

}  // namespace shoal
