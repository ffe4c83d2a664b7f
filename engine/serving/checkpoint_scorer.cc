#include <utility>

#include "engine/cluster/in_step.h"
#include "engine/serving/scorer.h"

namespace shoal {
namespace {

class CheckpointScorer : public Scorer {
 public:
  CheckpointScorer(Model& model, Pipeline& pipeline) : model_(model), pipeline_(pipeline) {}

  Precision precision() const override { return model_.precision(); }
  std::vector<int64_t> bucket_rows() const override { return model_.tables().bucket_rows(); }

  absl::Status Submit(std::shared_ptr<const Batch> batch, OnScored on_scored) override {
    auto on_finish = [on_scored = std::move(on_scored)](const StepResult& step) {
      return on_scored(step.batch, step.logits);
    };
    return pipeline_.Submit(
        {.batch = std::move(batch), .kind = StepKind::kPredict, .on_finish = std::move(on_finish)});
  }
  absl::Status Drain() override { return pipeline_.Drain(); }

 private:
  Model& model_;
  Pipeline& pipeline_;
};

bool IsOptimizerState(const NamedTensor& tensor) {
  return std::string_view(tensor.name).substr(tensor.name.rfind('.')).starts_with(".state");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Scorer>> Scorer::ForCheckpoint(const SavedModel& saved,
                                                              Cluster& cluster, Model& model,
                                                              Pipeline& pipeline) {
  std::vector<NamedTensor> weights = model.Tensors();
  std::erase_if(weights, IsOptimizerState);
  const auto load = [&](const OnProgress& on_progress) {
    const std::vector<NamedTensor> maxima = model.dense().fp8().Tensors();
    if (!maxima.empty() && saved.store->Find(maxima.front().name) == nullptr) {
      return BadInput("model.precision is fp8, but ", saved.store->folder().string(),
                      " was trained in another precision and has no FP8 scales; set it to bf16");
    }
    SHOAL_RETURN_IF_ERROR(LoadTensors(*saved.store, weights, *cluster.device, on_progress));
    return model.PrepareWeights();
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(cluster.world, saved.config.cluster.timeout_s, load));
  return std::make_unique<CheckpointScorer>(model, pipeline);
}

}  // namespace shoal
