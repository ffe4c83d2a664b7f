#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/c_api/tables/lookups.h"
#include "kernels/runtime/batch.h"
#include "kernels/tables/lookup.h"

namespace shoal {
namespace {

class LoneLookups : public Lookups {
 public:
  LoneLookups(Device& device, Stream& own_stream)
      : device_(device), own_stream_(own_stream), checked_(device.NewEvent()) {}

  absl::Status Build(const Config& config, const Plan& plan) {
    LocalTablesSpec spec = {
        .tables = config.tables, .max_samples = 1, .seed = config.seed, .keys_are_hashes = true};
    // Short blocks let the sort's kernels in beside the lookup, and the update ends more evenly.
    spec.shape.blocks = 512;
    for (const TablePlan& table : plan.tables) spec.shards.push_back(table.shards[0]);
    for (const FeatureSpec& feature : config.features) {
      spec.features.push_back({feature.table, feature.pooling, spec.vector_stride});
      spec.vector_stride += config.tables[feature.table].dim;
    }
    most_samples_ = std::min({int64_t{kMaxSamples}, kMaxIdsPerBatch / std::ssize(spec.features),
                              UINT32_MAX / spec.vector_stride});
    SHOAL_ASSIGN_OR_RETURN(sorting_, device_.NewStream(Priority::kHigh));
    SHOAL_RETURN_IF_ERROR(steps_.Allocate(device_, 2));
    SHOAL_RETURN_IF_ERROR(never_skip_.Allocate(device_, 1));
    SHOAL_RETURN_IF_ERROR(mapper_.Build(config, plan, device_, own_stream_));
    SHOAL_ASSIGN_OR_RETURN(tables_, LocalTables::Create(device_, own_stream_, std::move(spec)));
    return absl::OkStatus();
  }

  absl::Status Forward(Stream& stream, const LentBatch& batch, ShoalLookup lookup) override {
    JoinSort(stream);
    SHOAL_RETURN_IF_ERROR(WithContext(AwaitCheck(), "the batch before this one"));
    if (batch.vectors.rows == 0) return absl::OkStatus();
    SHOAL_RETURN_IF_ERROR(MakeRoom(stream, batch));
    IdArrays arrays = batch.arrays;
    if (mapper_.changes_ids()) {
      SHOAL_RETURN_IF_ERROR(mapped_.Reserve(device_, batch.id_count));
      SHOAL_RETURN_IF_ERROR(mapper_.Map(device_, stream, batch, mapped_.data(), nullptr).status());
      arrays.ids = mapped_.data();
      arrays.type = IdType::kInt64;
    }
    tables_->Resolve(stream, batch_, arrays, lookup == SHOAL_TRAIN);
    stream.Record(*checked_);
    is_unchecked_ = true;
    const bool trains = lookup != SHOAL_SCORE;
    if (tables_->uses_host()) tables_->Group(stream, batch_, trains);
    tables_->Lookup(stream, batch_, batch.vectors);
    if (trains && !tables_->uses_host()) {
      // The sort runs beside the lookup, and beside the caller's layers after it.
      sorting_->Wait(*checked_);
      tables_->Group(*sorting_, batch_);
      is_sorting_ = true;
    }
    return trains && device_.kind() == DeviceKind::kCuda ? absl::OkStatus() : AwaitCheck();
  }

  absl::Status WeightGradient(Stream& stream, const Matrix& gradient, float* result) override {
    SHOAL_RETURN_IF_ERROR(AwaitCheck());
    if (gradient.rows == 0) return absl::OkStatus();
    stream.Launch(IdWeightGradient{batch_.grouping.resolved, gradient, result});
    return absl::OkStatus();
  }

  // The update of a bad batch writes nothing, so it is queued before the wait. That is only for the
  // start of this step's work, and so does not leave the GPU idle.
  absl::Status Backward(Stream& stream, const Matrix& gradient, const StepValues& step) override {
    if (gradient.rows == 0) return absl::OkStatus();
    // Updates take turns with two StepValues. The update before last has ended, so its values can
    // be overwritten while the caller's stream still works.
    StepValues* values = steps_.data() + updates_++ % 2;
    own_stream_.Copy(values, &step, 1);  // CUDA stages pageable memory at once.
    stream.WaitFor(own_stream_);
    JoinSort(stream);
    tables_->Update(stream, batch_, gradient, values, never_skip_.data());
    return AwaitCheck();
  }

  absl::Status Settle(Stream& stream) override {
    JoinSort(stream);
    SHOAL_RETURN_IF_ERROR(stream.Synchronize());
    return WithContext(AwaitCheck(), "the last batch");
  }

  std::vector<const LocalTables*> Parts() const override { return {tables_.get()}; }

 private:
  absl::Status MakeRoom(Stream& stream, const LentBatch& batch) {
    const int64_t samples = batch.vectors.rows;
    if (samples > tables_->max_samples()) {
      SHOAL_RETURN_IF_ERROR(stream.Synchronize());
      batch_ = {};
      SHOAL_RETURN_IF_ERROR(
          tables_->GrowTo(stream, std::min(samples + samples / 4, most_samples_)));
    }
    return tables_->Reserve(batch_, samples, batch.id_count);
  }

  void JoinSort(Stream& stream) {
    if (std::exchange(is_sorting_, false)) stream.WaitFor(*sorting_);
  }

  absl::Status AwaitCheck() {
    if (!std::exchange(is_unchecked_, false)) return absl::OkStatus();
    SHOAL_RETURN_IF_ERROR(checked_->Synchronize());
    return WithIdAdvice(tables_->TakeFault(batch_));
  }

  Device& device_;
  Stream& own_stream_;
  std::unique_ptr<LocalTables> tables_;
  int64_t most_samples_ = 0;
  IdMapper mapper_;
  Buffer<int64_t> mapped_;
  IdBatch batch_;
  Buffer<StepValues> steps_;
  int64_t updates_ = 0;
  Buffer<int32_t> never_skip_;
  std::unique_ptr<Event> checked_;
  std::unique_ptr<Stream> sorting_;
  bool is_unchecked_ = false;
  bool is_sorting_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Lookups>> NewLoneLookups(const Config& config, const Plan& plan,
                                                        Device& device, Stream& stream) {
  auto lookups = std::make_unique<LoneLookups>(device, stream);
  SHOAL_RETURN_IF_ERROR(lookups->Build(config, plan));
  return lookups;
}

}  // namespace shoal
