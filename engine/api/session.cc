#include "engine/api/session.h"

#include <utility>

#include "engine/config/tuning_section.h"
#include "engine/planning/plan_run.h"
#include "engine/serving/scorer.h"
#include "engine/tuning/fill_keys.h"
#include "engine/tuning/run_tuning.h"
#include "io/frames/frame_address.h"
#include "kernels/runtime/units.h"
#include "sharding/tables/table_rules.h"

namespace shoal {

Session::Session(const World& world, Reporter& owner, const std::atomic<bool>& stop_asked)
    : world_(world), owner_(world.rank() == 0 ? owner : nobody_), stop_asked_(stop_asked) {}

Session::~Session() {
  const Wait wait(world_, "the device to finish its work");
  pipeline_.reset();
  model_.reset();
  tuning_.reset();
  cluster_.reset();
}

void Session::Warn(const std::string& text) {
  owner_.Warn(warnings_.emplace_back(WithFrameNames(text)));
}

absl::Status Session::OpenDevice() {
  SHOAL_ASSIGN_OR_RETURN(Cluster cluster, OpenCluster(world_, config_.device, *this));
  return UseCluster(std::move(cluster));
}

absl::Status Session::UseCluster(Cluster cluster) {
  cluster_ = std::make_unique<Cluster>(std::move(cluster));
  cluster_->stop_asked = &stop_asked_;
  cluster_->device->set_limits({config_.cluster.device_memory, config_.cluster.host_memory});
  SHOAL_ASSIGN_OR_RETURN(tuning_, RunTuning::Open(config_.tuning, *cluster_, *this));
  return absl::OkStatus();
}

absl::Status Session::BuildModel(const EditPlan& edit_plan) {
  if (cluster_ == nullptr) SHOAL_RETURN_IF_ERROR(OpenDevice());
  SHOAL_ASSIGN_OR_RETURN(RunPlan chosen, PlanRunIn(run_folder_, config_, *cluster_, *this));
  plan_ = std::move(chosen.plan);
  plan_to_store_ = std::move(chosen.to_store);
  if (edit_plan) edit_plan(config_, plan_);
  SHOAL_RETURN_IF_ERROR(AllocateModel());

  double bytes = 0;
  for (const TableSpec& table : config_.tables) bytes += TableBytes(table);
  Note(Cat("model: ", Counted(static_cast<int64_t>(config_.own_tables()), "table"), " in ",
           FormatBytes(static_cast<int64_t>(bytes)), " on ", Counted(world_.size(), "rank"), ", ",
           PrecisionName(model_->precision()), " dense layers, batch ", config_.train.batch));
  if (model_->precision() == Precision::kFp8 && model_->dense().fp8().empty()) {
    Warn("no layer has the 64 inputs and outputs for FP8, so all run in bf16");
  }
  return absl::OkStatus();
}

absl::Status Session::BuildImaginedModel(std::unique_ptr<World> imagined, Cluster cluster,
                                         Plan plan) {
  imagined_ = std::move(imagined);
  SHOAL_RETURN_IF_ERROR(UseCluster(std::move(cluster)));
  plan_ = std::move(plan);
  return AllocateModel();
}

absl::Status Session::AllocateModel() {
  SHOAL_ASSIGN_OR_RETURN(model_, Model::Create(config_, *cluster_, plan_));
  SHOAL_ASSIGN_OR_RETURN(pipeline_, Pipeline::Create(config_, *cluster_, *model_));
  return absl::OkStatus();
}

absl::Status Session::BuildTunedModel(const EditPlan& edit_plan) {
  SHOAL_RETURN_IF_ERROR(BuildModel(edit_plan));
  if (config_.tuning.mode != TuningMode::kTune) return absl::OkStatus();
  SHOAL_RETURN_IF_ERROR(TuneTraining());
  {
    const Wait wait(world_, "the device to free the model that was tuned");
    pipeline_.reset();
    model_.reset();
  }
  return AllocateModel();
}

absl::Status Session::TuneTraining() {
  if (config_.tuning.mode != TuningMode::kTune) return absl::OkStatus();
  SHOAL_RETURN_IF_ERROR(WaiveMinCount(config_, *cluster_, *model_));
  SHOAL_ASSIGN_OR_RETURN(
      InputPass input,
      InputPass::ForTraining(config_, *cluster_, model_->tables().bucket_rows(), 0));
  // The steps learn nothing, so that many of them on a few batches cannot diverge.
  const auto submit = [&](std::shared_ptr<const Batch> batch) {
    return pipeline_->Submit({.batch = std::move(batch), .values = {.lr_factor = 0}});
  };
  return Tune(std::move(input), {submit, [&] { return pipeline_->Drain(); }});
}

absl::Status Session::TuneScoring(Scorer& scorer) {
  if (config_.tuning.mode != TuningMode::kTune) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(InputPass input,
                         InputPass::ForEvaluation(config_, *cluster_, scorer.bucket_rows()));
  const auto submit = [&](std::shared_ptr<const Batch> batch) {
    return scorer.Submit(std::move(batch), [](const StepResult&) { return absl::OkStatus(); });
  };
  return Tune(std::move(input), {submit, [&] { return scorer.Drain(); }});
}

absl::Status Session::Tune(InputPass input, const Rehearsal::Steps& steps) {
  SHOAL_ASSIGN_OR_RETURN(Rehearsal rehearsal,
                         Rehearsal::Create(std::move(input), *cluster_, pipeline_.get(), steps));
  SHOAL_ASSIGN_OR_RETURN(tuned_, TuneStep(*tuning_, rehearsal, *cluster_, *this));
  return absl::OkStatus();
}

void Session::Conclude() {
  if (tuning_ != nullptr) tuning_->Conclude();
}

Json Session::Warnings() {
  Conclude();
  constexpr int kFirst = 40;
  constexpr int kLast = 9;  // The last warnings include those about the final evaluation.
  std::vector<std::string> warnings = warnings_;
  if (const int64_t rest = std::ssize(warnings) - kFirst - kLast; rest > 1) {
    warnings.erase(warnings.begin() + kFirst + 1, warnings.end() - kLast);
    warnings[kFirst] = Cat(rest, " more warnings were given, which are not listed here");
  }
  return warnings;
}

Json Session::Describe(Precision precision) const {
  return {{"device", cluster_->device->kind() == DeviceKind::kCuda ? "cuda" : "cpu"},
          {"hardware", cluster_->device->description()},
          {"ranks", cluster_->world.size()},
          {"precision", PrecisionName(precision)},
          {"batch", config_.train.batch},
          {"tuning",
           {{"mode", NameOf(config_.tuning.mode)},
            {"file", tuning_->path()},
            {"used_entries", tuning_->tuner().UsedEntries().size()},
            {"timed_operations", tuned_["timed_operations"]}}}};
}

}  // namespace shoal
