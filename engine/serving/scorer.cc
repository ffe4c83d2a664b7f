#include "engine/serving/scorer.h"

#include <utility>

#include "engine/checkpoint/load_keyed.h"
#include "engine/cluster/in_step.h"
#include "engine/metrics/items/table_items.h"
#include "engine/serving/served_items.h"
#include "engine/serving/served_model.h"
#include "kernels/runtime/units.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {
namespace {

class CheckpointScorer : public Scorer {
 public:
  CheckpointScorer(Cluster& cluster, Model& model, Pipeline& pipeline)
      : cluster_(cluster), model_(model), pipeline_(pipeline) {}

  Precision precision() const override { return model_.precision(); }
  std::vector<int64_t> bucket_rows() const override { return model_.tables().bucket_rows(); }

  absl::Status Submit(std::shared_ptr<const Batch> batch, OnStepResult on_scored) override {
    return pipeline_.Submit(
        {.batch = std::move(batch), .kind = StepKind::kPredict, .on_finish = std::move(on_scored)});
  }
  absl::Status Drain() override { return pipeline_.Drain(); }
  absl::StatusOr<std::vector<ScoredIds>> TakeScoredIds() override {
    return model_.tables().TakeScoredIds(pipeline_.main_stream());
  }
  absl::StatusOr<std::unique_ptr<ItemShare>> OpenItems(int table) override {
    return ItemsOfShards(cluster_, model_.tables(), table);
  }

 private:
  Cluster& cluster_;
  Model& model_;
  Pipeline& pipeline_;
};

class ExportScorer : public Scorer {
 public:
  ExportScorer(Cluster& cluster, const Config& config) : cluster_(cluster), config_(config) {}

  absl::Status Load(const SavedModel& saved, const OnProgress& on_progress) {
    Device& device = *cluster_.device;
    const World& world = cluster_.world;
    using Access = ServedTables::Access;
    // The ranks of a host map the same pages.
    const Access access = world.local_rank() == 0 ? Access::kVerifyAndMap : Access::kMap;
    SHOAL_ASSIGN_OR_RETURN(tables_, ServedTables::Open(saved, device, access, on_progress));
    const int64_t samples = SliceSize(saved.config.train.batch, world.rank(), world.size());
    SHOAL_ASSIGN_OR_RETURN(model_, ServedModel::Create(saved, *tables_, device, samples));
    return absl::OkStatus();
  }

  const ServedTables& tables() const { return *tables_; }
  Precision precision() const override { return model_->precision(); }
  std::vector<int64_t> bucket_rows() const override { return {}; }

  absl::Status Submit(std::shared_ptr<const Batch> batch, OnStepResult on_scored) override {
    SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs, Run(*batch));
    return on_scored({.batch = *batch, .outputs = outputs, .vectors = model_->vectors()});
  }
  absl::Status Drain() override { return absl::OkStatus(); }
  absl::StatusOr<std::vector<ScoredIds>> TakeScoredIds() override {
    return model_->TakeScoredIds();
  }
  absl::StatusOr<std::unique_ptr<ItemShare>> OpenItems(int table) override {
    return ItemsOfExport(cluster_, *tables_, config_, table);
  }

 private:
  absl::StatusOr<std::span<const float>> Run(const Batch& batch) {
    std::vector<RequestBags> features;
    int64_t first_id = 0;
    for (const int64_t count : batch.ids_per_feature) {
      features.push_back(
          {.lengths = batch.lengths.data() + std::ssize(features) * batch.samples,
           .ids = {batch.ids.data() + first_id, static_cast<size_t>(count)},
           .weights = batch.id_weights.size() > 0 ? batch.id_weights.data() + first_id : nullptr});
      first_id += count;
    }
    const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to score a batch");
    return model_->Run(batch.real_samples, batch.numeric.data(), features);
  }

  Cluster& cluster_;
  const Config& config_;
  std::unique_ptr<ServedTables> tables_;
  std::unique_ptr<ServedModel> model_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Scorer>> Scorer::ForCheckpoint(const SavedModel& saved,
                                                              Cluster& cluster, Model& model,
                                                              Pipeline& pipeline) {
  std::vector<NamedTensor> weights = model.Tensors();
  std::erase_if(weights, [](const NamedTensor& tensor) { return IsOptimizerState(tensor.name); });
  const auto load = [&](const OnProgress& on_progress) {
    const std::vector<NamedTensor> maxima = model.dense().fp8().Tensors();
    if (!maxima.empty() && saved.store->Find(maxima.front().name) == nullptr) {
      return BadInput("model.precision is fp8, but ", saved.store->folder().string(),
                      " was trained in another precision and has no FP8 scales; set it to bf16");
    }
    SHOAL_RETURN_IF_ERROR(LoadTensors(*saved.store, weights, *cluster.device, on_progress));
    SHOAL_RETURN_IF_ERROR(LoadKeyedTables(*saved.store, model, *cluster.device, on_progress));
    return model.PrepareWeights();
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(cluster.world, saved.config.cluster.timeout_s, load));
  return std::make_unique<CheckpointScorer>(cluster, model, pipeline);
}

absl::StatusOr<std::unique_ptr<Scorer>> Scorer::ForExport(const SavedModel& saved, Cluster& cluster,
                                                          Reporter& reporter) {
  auto scorer = std::make_unique<ExportScorer>(cluster, saved.config);
  const auto load = [&](const OnProgress& on_progress) { return scorer->Load(saved, on_progress); };
  SHOAL_RETURN_IF_ERROR(WorkInStep(cluster.world, saved.config.cluster.timeout_s, load));
  const ServedTables& tables = scorer->tables();
  reporter.Note(Cat("model: ", Counted(static_cast<int64_t>(saved.config.own_tables()), "table"),
                    " of ", RowTypeName(tables.type()), " in ", FormatBytes(tables.bytes()), ", ",
                    PrecisionName(scorer->precision()), " dense layers, batch ",
                    saved.config.train.batch));
  return scorer;
}

}  // namespace shoal
