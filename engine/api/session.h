// What one call of an Engine holds while it runs: its config, device and model.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/train/data_files.h"
#include "engine/tuning/rehearsal.h"
#include "io/json.h"

namespace shoal {

class RunTuning;
class Scorer;

// A session is also the call's Reporter. It keeps the warnings, and lets only the first rank speak.
class Session : public Reporter {
 public:
  Session(const World& world, Reporter& owner, const std::atomic<bool>& stop_asked);
  ~Session() override;

  void Note(const std::string& line) override { owner_.Note(line); }
  void Warn(const std::string& text) override;
  void Advance(const Progress& progress) override { owner_.Advance(progress); }

  // All ranks make the calls from here to Warnings together.
  absl::Status PinFiles(const PinOptions& options = {}) {
    return PinDataFiles(config_, world_, *this, options);
  }
  // Makes cluster() valid, for a command that needs no Model.
  absl::Status OpenDevice();
  // Makes a model follow the plan that is stored with the run in `folder`, where it can.
  void set_run_folder(std::string folder) { run_folder_ = std::move(folder); }
  // On the first rank, the text of the model's plan if the run has yet to store it.
  const std::string& plan_to_store() const { return plan_to_store_; }
  // Opens the device and allocates the model; the accessors for those are valid afterwards.
  using EditPlan = std::function<void(const Config&, Plan&)>;
  absl::Status BuildModel(const EditPlan& edit_plan = nullptr);
  // Builds a model to train. In tuning.mode `tune`, a first model is built to be tuned and dropped.
  absl::Status BuildTunedModel(const EditPlan& edit_plan = nullptr);
  // Instead of those, builds one rank's model for a job that does not exist. `cluster` is on
  // `imagined`, and world() stays the real one.
  absl::Status BuildImaginedModel(std::unique_ptr<World> imagined, Cluster cluster, Plan plan);
  // Both fill the tuning file if tuning.mode is `tune`. The first spoils the model.
  absl::Status TuneTraining();
  absl::Status TuneScoring(Scorer& scorer);
  // Gives the warnings that are known only when the work is done.
  void Conclude();
  // Concludes, and lists the warnings: the first few dozen, a count of the rest, and the last few.
  Json Warnings();

  // What the tuner found; see TuneStep.
  const Json& tuned() const { return tuned_; }
  // The start of a result: what the call ran on.
  Json Describe() const { return Describe(model_->precision()); }
  Json Describe(Precision precision) const;

  const World& world() const { return world_; }
  const Config& config() const { return config_; }
  // The config may change until BuildModel, alike on all ranks.
  Config& mutable_config() { return config_; }
  Cluster& cluster() { return *cluster_; }
  Model& model() { return *model_; }
  Pipeline& pipeline() { return *pipeline_; }

 private:
  absl::Status UseCluster(Cluster cluster);
  absl::Status AllocateModel();
  absl::Status Tune(InputPass input, const Rehearsal::Steps& steps);

  const World& world_;
  Reporter nobody_;
  Reporter& owner_;
  const std::atomic<bool>& stop_asked_;
  std::vector<std::string> warnings_;
  Config config_;
  std::unique_ptr<World> imagined_;
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<RunTuning> tuning_;
  Json tuned_ = {{"timed_operations", 0}};
  std::string run_folder_;
  Plan plan_;
  std::string plan_to_store_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace shoal
