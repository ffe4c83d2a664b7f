// Making a collection, and its steps.
#include "engine/c_api/tables/collection.h"

#include <omp.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/c_api/tables/tables_config.h"
#include "engine/checkpoint/start/pretrained.h"
#include "engine/cluster/cluster.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/runtime/host/cpu_threads.h"
#include "sharding/collectives/watch/watchdog.h"
#include "sharding/exchange/bag_buffers.h"

namespace shoal {

absl::StatusOr<std::unique_ptr<Collection>> Collection::Create(std::string_view config,
                                                               DLDevice device, bool sharded) {
  auto made = std::make_unique<Collection>();
  absl::StatusOr<Config> read = ReadTablesConfig(config);
  absl::Status status = read.status();
  if (read.ok()) made->config_ = *std::move(read);
  if (device.device_type == kDLCUDA) {
    made->place_ = device;
  } else if (device.device_type != kDLCPU) {
    status.Update(BadInput("tables lie on the CPU or on a CUDA device"));
  }
  SHOAL_ASSIGN_OR_RETURN(
      made->ranks_, sharded ? Ranks::Launched(made->config_.cluster.timeout_s) : Ranks::Alone());
  const uint64_t setting = HashName(config) + made->place_.device_type;
  SHOAL_RETURN_IF_ERROR(made->InTurn([&] { return made->Build(status, setting); }));
  return made;
}

absl::Status Collection::Build(const absl::Status& parsed, uint64_t setting) {
  const World& world = ranks_->world();
  SHOAL_RETURN_IF_ERROR(ranks_->Begin(TablesCall::kCreate, 0, parsed, setting));
  number_ = ranks_->NextCollection();
  width_ = PooledWidth(config_);
  most_threads_ = CountThreads(world);
  const bool on_gpu = place_.device_type == kDLCUDA;
  SHOAL_ASSIGN_OR_RETURN(device_,
                         world.Agree(on_gpu ? OpenCudaDevice(place_.device_id) : OpenCpuDevice(0)));
  SHOAL_ASSIGN_OR_RETURN(own_stream_, world.Agree(device_->NewStream(Priority::kHigh)));
  last_stream_ = own_stream_.get();
  SHOAL_ASSIGN_OR_RETURN(plan_, PlanTables(config_, world, *device_));
  if (world.size() == 1) {
    SHOAL_ASSIGN_OR_RETURN(lookups_, NewLoneLookups(config_, plan_, *device_, *own_stream_));
  } else {
    SHOAL_ASSIGN_OR_RETURN(Collectives * collectives, ranks_->CollectivesFor(*device_));
    SHOAL_ASSIGN_OR_RETURN(
        lookups_, NewShardedLookups(config_, plan_, world, *device_, *own_stream_, *collectives));
  }
  return world.Agree(LoadPretrained());
}

absl::Status Collection::LoadPretrained() {
  SHOAL_RETURN_IF_ERROR(own_stream_->Synchronize());
  for (int table = 0; table < std::ssize(config_.tables); ++table) {
    const std::optional<OwnShard> own = ShardOf(table);
    if (!own || config_.pretrained[table].file.empty()) continue;
    SHOAL_RETURN_IF_ERROR(
        WithContext(LoadPretrainedShard(config_, table, own->view,
                                        own->keyed ? &*own->keyed : nullptr, *device_),
                    Cat("tables.", config_.tables[table].name, ".init_from")));
  }
  return SyncCaches(Sync::kReload);
}

absl::Status Collection::InTurn(absl::FunctionRef<absl::Status()> call) {
  const std::lock_guard lock(ranks_->mutex());
  const CpuThreads threads(std::min(omp_get_max_threads(), most_threads_));
  ranks_->world().watchdog().SetTimeout(config_.cluster.timeout_s);
  try {
    return call();
  } catch (const RanksLost& lost) {
    may_be_in_transit_ = true;
    return absl::UnavailableError(Cat("rank ", ranks_->world().rank(), ": ", lost.what()));
  }
}

Stream& Collection::Enter(void* cuda_stream) {
  std::unique_ptr<Stream>& stream = borrowed_streams_[cuda_stream];
  if (stream == nullptr) stream = device_->BorrowStream(cuda_stream);
  if (stream.get() != last_stream_) stream->WaitFor(*std::exchange(last_stream_, stream.get()));
  return *stream;
}

absl::StatusOr<Matrix> Collection::ViewVectors(const DLTensor* tensor, std::string_view name,
                                               int64_t samples) const {
  SHOAL_ASSIGN_OR_RETURN(
      const Matrix matrix,
      ViewTensor(tensor, name, place_, {DType::kFp32, DType::kBf16}, {samples, width_}));
  if (reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0) return matrix;
  return BadInput(name, ": it must be aligned to 16 bytes");
}

absl::StatusOr<LentBatch> Collection::ViewBatch(const BatchTensors& tensors) const {
  if (tensors.lengths == nullptr) return BadInput("its batch is missing, or has been refused");
  SHOAL_ASSIGN_OR_RETURN(const Matrix vectors, ViewVectors(tensors.vectors, "vectors", kAnySize));
  if (vectors.rows > kMaxSamples) {
    return BadInput("a batch has ", vectors.rows, " samples, and the limit is ", kMaxSamples);
  }
  SHOAL_RETURN_IF_ERROR(CheckVectorValues(vectors.rows * width_));
  SHOAL_ASSIGN_OR_RETURN(const Matrix lengths,
                         ViewTensor(tensors.lengths, "lengths", place_, {DType::kUint32},
                                    {std::ssize(config_.features) * vectors.rows}));
  SHOAL_ASSIGN_OR_RETURN(const Matrix ids,
                         ViewTensor(tensors.ids, "ids", place_, {DType::kUint32, DType::kUint64},
                                    {vectors.rows > 0 ? kAnySize : 0}));
  SHOAL_RETURN_IF_ERROR(CheckBagCounts(lengths.rows, ids.rows));
  Matrix weights;
  if (tensors.weights != nullptr) {
    SHOAL_ASSIGN_OR_RETURN(
        weights, ViewTensor(tensors.weights, "weights", place_, {DType::kFp32}, {ids.rows}));
  }
  const IdType type = ids.type == DType::kUint32 ? IdType::kInt32 : IdType::kInt64;
  return LentBatch{
      {lengths.At<int32_t>(0), ids.data, type, weights.At<float>(0)}, ids.rows, vectors};
}

absl::Status Collection::Forward(const BatchTensors& tensors, ShoalLookup lookup,
                                 void* cuda_stream) {
  return InTurn([&]() -> absl::Status {
    last_.reset();
    const absl::StatusOr<LentBatch> batch = ViewBatch(tensors);
    const TablesCall call = lookup == SHOAL_SCORE         ? TablesCall::kScore
                            : lookup == SHOAL_TRAIN_AGAIN ? TablesCall::kTrainAgain
                                                          : TablesCall::kTrain;
    SHOAL_RETURN_IF_ERROR(ranks_->Begin(call, number_, batch.status()));
    SHOAL_RETURN_IF_ERROR(lookups_->Forward(Enter(cuda_stream), *batch, lookup));
    last_ = {batch->vectors.rows, batch->id_count, lookup != SHOAL_SCORE};
    return absl::OkStatus();
  });
}

absl::Status Collection::WeightGradient(const DLTensor* gradient, const DLTensor* result,
                                        void* cuda_stream) {
  return InTurn([&]() -> absl::Status {
    if (!last_) return BadInput("the weights' gradient comes between a forward and its backward");
    SHOAL_ASSIGN_OR_RETURN(const Matrix from, ViewVectors(gradient, "gradient", last_->samples));
    SHOAL_ASSIGN_OR_RETURN(const Matrix to, ViewTensor(result, "weight_gradient", place_,
                                                       {DType::kFp32}, {last_->id_count}));
    absl::Status status = lookups_->WeightGradient(Enter(cuda_stream), from, to.At<float>(0));
    if (!status.ok()) last_.reset();
    return status;
  });
}

absl::Status Collection::Backward(const DLTensor* gradient, float lr_factor, void* cuda_stream) {
  const auto view = [&]() -> absl::StatusOr<Matrix> {
    if (!last_ || !last_->awaits_update) {
      return BadInput("each backward must directly follow a forward that trains");
    }
    if (!(lr_factor >= 0 && IsWithin(lr_factor))) {
      return BadInput("the factor on the learning rate is ", lr_factor);
    }
    return ViewVectors(gradient, "gradient", last_->samples);
  };
  return InTurn([&]() -> absl::Status {
    const absl::StatusOr<Matrix> matrix = view();
    const uint64_t setting = RandomBits(steps_, std::bit_cast<uint32_t>(lr_factor));
    SHOAL_RETURN_IF_ERROR(ranks_->Begin(TablesCall::kUpdate, number_, matrix.status(), setting));
    last_.reset();
    const StepValues step = {steps_ + 1,
                             static_cast<float>(lr_factor * config_.schedule.Factor(steps_ + 1))};
    SHOAL_RETURN_IF_ERROR(lookups_->Backward(Enter(cuda_stream), *matrix, step));
    ++steps_;
    return absl::OkStatus();
  });
}

}  // namespace shoal
