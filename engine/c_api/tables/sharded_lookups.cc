#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/c_api/tables/lookups.h"
#include "kernels/dense/copy_matrix.h"
#include "kernels/dense/tensor_ops.h"
#include "sharding/sharded_tables.h"

namespace shoal {
namespace {

// What a rank tells the others of its batch, before the values of Batch::Counts.
enum BatchNews { kHasFailed, kSampleCount, kHasWeights, kFirstCount };

void CopyVectors(Stream& stream, const Matrix& from, const Matrix& to) {
  if (from.type != to.type || from.stride != to.stride) return ConvertRows(stream, from, to);
  stream.Copy(to.At<std::byte>(0), from.At<std::byte>(0), to.rows * to.stride * SizeOf(to.type));
}

class ShardedLookups : public Lookups {
 public:
  ShardedLookups(const Config& config, const Plan& plan, const World& world, Device& device,
                 Stream& stream, Collectives& collectives)
      : config_(config),
        plan_(plan),
        world_(world),
        device_(device),
        stream_(stream),
        links_(world, device, collectives) {}

  absl::Status Build() {
    const auto allocate = [&] {
      SHOAL_RETURN_IF_ERROR(mapper_.Build(config_, plan_, device_, stream_));
      SHOAL_RETURN_IF_ERROR(counts_.Allocate(device_, features() + 2 * int64_t{mapper_.buckets()}));
      SHOAL_RETURN_IF_ERROR(bad_mark_.Allocate(device_, 1));
      SHOAL_RETURN_IF_ERROR(step_.Allocate(device_, 1));
      return never_skip_.Allocate(device_, 1);
    };
    SHOAL_RETURN_IF_ERROR(world_.Agree(allocate()));
    return Resize(1, /*weighted=*/false);
  }

  // The sizes of the messages must be known on the host, so this waits for the ids.
  absl::Status Forward(Stream& caller, const LentBatch& batch, ShoalLookup lookup) override {
    stream_.WaitFor(caller);
    SHOAL_RETURN_IF_ERROR(ShareCounts(batch));
    const int64_t samples = batch.vectors.rows;
    const auto lengths = [&](const int32_t* data, int64_t stride) {
      return Matrix{const_cast<int32_t*>(data), DType::kFp32, features(), samples, stride};
    };
    batch_.samples = slice_;
    stream_.ZeroBytes(batch_.lengths.data(), features() * slice_ * int64_t{sizeof(int32_t)});
    if (samples > 0) {
      stream_.Launch(CopyMatrix{lengths(batch.arrays.lengths, samples),
                                lengths(batch_.lengths.data(), slice_)});
    }
    if (const absl::Status packed = tables_->PackIds(stream_, batch_, buffers_); !packed.ok()) {
      if (!World::IsOnAllRanks(packed)) world_.Abort(std::string(packed.message()), EXIT_FAILURE);
      stream_.Synchronize().IgnoreError();  // The caller may now free its batch.
      return packed;
    }
    tables_->StartIds(stream_);
    tables_->FinishIds(stream_, buffers_, lookup != SHOAL_SCORE ? step_.data() : nullptr,
                       lookup == SHOAL_TRAIN_AGAIN);
    tables_->FetchRows(stream_, buffers_);
    tables_->StartLookup(stream_, buffers_);
    tables_->FinishLookup(stream_, buffers_);
    CopyVectors(stream_,
                tables_->spec().destination.values.Block(0, 0, samples, batch.vectors.cols),
                batch.vectors);
    caller.WaitFor(stream_);
    return absl::OkStatus();
  }

  absl::Status WeightGradient(Stream& /*caller*/, const Matrix& /*gradient*/,
                              float* /*result*/) override {
    return BadInput("the weights of ids have a gradient only if the tables are on one rank");
  }

  absl::Status Backward(Stream& caller, const Matrix& gradient, const StepValues& step) override {
    stream_.Copy(step_.data(), &step, 1);
    stream_.WaitFor(caller);
    CopyVectors(stream_, gradient,
                tables_->spec().destination.gradient.Block(0, 0, gradient.rows, gradient.cols));
    caller.WaitFor(stream_);  // Its later work runs beside the exchange and the update.
    tables_->StartUpdate(stream_, buffers_, step_.data());
    tables_->FinishUpdate(stream_, buffers_, step_.data(), never_skip_.data());
    return absl::OkStatus();
  }

  absl::Status Settle(Stream& /*caller*/) override { return stream_.Synchronize(); }

  std::vector<const LocalTables*> Parts() const override { return tables_->Parts(); }

 private:
  // The room shrinks after so many batches in a row that fill less than half of it.
  static constexpr int kSmallBatchesToShrink = 16;

  int64_t features() const { return std::ssize(config_.features); }

  // Builds the exchanges anew around the same shards. If that fails, the old ones stay.
  absl::Status Resize(int64_t slice, bool weighted) {
    buffers_ = {};
    Arena storage(device_);
    const auto build = [&]() -> absl::StatusOr<std::unique_ptr<ShardedTables>> {
      ShardedTablesSpec spec = {.tables = config_.tables,
                                .features = config_.features,
                                .weighted = std::vector<bool>(features(), weighted),
                                .plan = plan_,
                                .global_batch = slice * world_.size(),
                                .wire = {config_.cluster.wire_dtype.value_or(DType::kFp32)},
                                .seed = config_.seed,
                                .tokens = std::vector<PooledMatrices>(features())};
      if (spec.global_batch > kMaxSamples) {
        return BadInput(world_.size(), " ranks with up to ", slice, " samples pass the limit of ",
                        kMaxSamples, " in a batch");
      }
      if (spec.wire.type == DType::kFp16) {
        spec.wire.gradient_scale = static_cast<float>(std::bit_floor<uint64_t>(spec.global_batch));
      }
      int width = 0;
      for (const FeatureSpec& feature : config_.features) {
        spec.feature_columns.push_back(
            std::exchange(width, width + spec.tables[feature.table].dim));
      }
      spec.destination = {storage.NewMatrix(DType::kFp32, slice, width),
                          storage.NewMatrix(DType::kFp32, slice, width)};
      Buffer<int32_t> lengths;
      SHOAL_RETURN_IF_ERROR(storage.status());
      SHOAL_RETURN_IF_ERROR(lengths.Allocate(device_, features() * std::max(slice, slice_)));
      batch_.lengths = std::move(lengths);
      return ShardedTables::Create(links_, device_, stream_, std::move(spec), tables_.get());
    };
    SHOAL_ASSIGN_OR_RETURN(tables_, world_.Agree(build()));
    storage_ = std::move(storage);
    slice_ = slice;
    weighted_ = weighted;
    return absl::OkStatus();
  }

  // Fills batch_, but for its lengths, and makes room for the largest of the ranks' batches.
  absl::Status ShareCounts(const LentBatch& batch) {
    std::vector<int32_t> news(kFirstCount + counts_.size());
    const absl::Status counted = Count(batch, &news[kFirstCount]);
    news[kHasFailed] = counted.ok() ? 0 : 1;
    news[kSampleCount] = static_cast<int32_t>(batch.vectors.rows);
    news[kHasWeights] = batch.arrays.weights != nullptr ? 1 : 0;
    const std::vector<int32_t> all = world_.AllGather<int32_t>(news);
    int32_t most[kFirstCount] = {};
    batch_.all_counts.clear();
    for (auto rank = all.begin(); rank != all.end(); rank += std::ssize(news)) {
      for (int i = 0; i < kFirstCount; ++i) most[i] = std::max(most[i], rank[i]);
      batch_.all_counts.insert(batch_.all_counts.end(), rank + kFirstCount,
                               rank + std::ssize(news));
    }
    if (most[kHasFailed] != 0) return world_.Agree(counted);
    batch_.ids_per_feature.assign(&news[kFirstCount], &news[kFirstCount] + features());

    const int64_t samples = std::max(most[kSampleCount], 1);
    const bool weighted = weighted_ || most[kHasWeights] != 0;
    small_batches_ = 2 * samples < slice_ ? small_batches_ + 1 : 0;
    if (samples > slice_) return Resize(std::max(samples, slice_ + slice_ / 8), weighted);
    if (small_batches_ >= kSmallBatchesToShrink) return Resize(samples, weighted);
    return weighted == weighted_ ? absl::OkStatus() : Resize(slice_, weighted);
  }

  // Leaves the stream idle.
  absl::Status Count(const LentBatch& batch, int32_t* counts) {
    if (batch.vectors.rows == 0) return stream_.Synchronize();
    SHOAL_RETURN_IF_ERROR(batch_.ids.Reserve(device_, batch.id_count));
    SHOAL_RETURN_IF_ERROR(batch_.id_weights.Reserve(device_, batch.id_count));
    SHOAL_ASSIGN_OR_RETURN(const MapIds map, mapper_.Map(device_, stream_, batch, batch_.ids.data(),
                                                         batch_.id_weights.data()));
    stream_.ZeroBytes(counts_.data(), counts_.size() * int64_t{sizeof(int32_t)});
    stream_.ZeroBytes(bad_mark_.data(), sizeof(uint64_t));
    stream_.Launch(CountIds{map, mapper_.buckets(), counts_.data(), bad_mark_.data()});
    uint64_t mark = 0;
    stream_.Copy(counts, counts_.data(), counts_.size());
    stream_.Copy(&mark, bad_mark_.data(), 1);
    SHOAL_RETURN_IF_ERROR(stream_.Synchronize());
    return mark == 0 ? absl::OkStatus() : WithIdAdvice(DescribeFault(map, mark));
  }

  absl::Status DescribeFault(const MapIds& map, uint64_t mark) {
    IdFault fault = {.kind = IdFault::kLengths};
    if (mark != CountIds::kUnsoundLengths) {
      const int64_t position = map.id_count - static_cast<int64_t>(mark);
      std::vector<int32_t> offsets(features() * map.samples);
      stream_.Copy(offsets.data(), map.input.offsets, std::ssize(offsets));
      stream_.Copy(&fault.id, batch_.ids.data() + position, 1);
      SHOAL_RETURN_IF_ERROR(stream_.Synchronize());
      const auto bag =
          static_cast<int32_t>(std::ranges::upper_bound(offsets, position) - offsets.begin() - 1);
      fault = {IdFault::kOutOfRange, bag / map.samples, bag % map.samples, fault.id};
    }
    return IdFaultError(fault, config_.tables[config_.features[fault.feature].table], map.id_count);
  }

  const Config& config_;
  const Plan& plan_;
  const World& world_;
  Device& device_;
  Stream& stream_;
  Links links_;
  IdMapper mapper_;
  Buffer<int32_t> counts_;
  Buffer<uint64_t> bad_mark_;
  Buffer<StepValues> step_;
  Buffer<int32_t> never_skip_;
  std::optional<Arena> storage_;
  std::unique_ptr<ShardedTables> tables_;
  ShardedTables::Buffers buffers_;
  Batch batch_;  // In device memory.
  int64_t slice_ = 0;
  bool weighted_ = false;
  int small_batches_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Lookups>> NewShardedLookups(const Config& config, const Plan& plan,
                                                           const World& world, Device& device,
                                                           Stream& stream,
                                                           Collectives& collectives) {
  auto lookups = std::make_unique<ShardedLookups>(config, plan, world, device, stream, collectives);
  SHOAL_RETURN_IF_ERROR(lookups->Build());
  return lookups;
}

}  // namespace shoal
