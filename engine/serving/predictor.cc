#include "engine/serving/predictor.h"

#include <mutex>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/serving/probability.h"
#include "engine/serving/request_scorer.h"
#include "engine/serving/scorer_slot.h"

namespace shoal {
namespace {

absl::Status CheckOneTask(const std::vector<std::string>& tasks) {
  if (tasks.size() == 1) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("the model has the tasks ", absl::StrJoin(tasks, ", "),
                                           ", and Predict gives one number; call PredictAll"));
}

}  // namespace

// What clones share.
struct Predictor::Export {
  // Gives every predictor a scorer of `next`, or leaves all as they are.
  absl::Status SwitchTo(std::shared_ptr<const ModelVersion> next) {
    const std::lock_guard lock(cloning);
    std::vector<std::pair<std::shared_ptr<ScorerSlot>, std::unique_ptr<RequestScorer>>> ready;
    for (const std::weak_ptr<ScorerSlot>& weak : slots) {
      std::shared_ptr<ScorerSlot> slot = weak.lock();
      if (slot == nullptr) continue;
      SHOAL_ASSIGN_OR_RETURN(auto scorer, RequestScorer::Create(next, options));
      ready.emplace_back(std::move(slot), std::move(scorer));
    }
    std::vector<std::shared_ptr<ScorerSlot::Held>> old;
    old.reserve(ready.size());
    for (auto& [slot, scorer] : ready) old.push_back(slot->Exchange(std::move(scorer)));
    for (const auto& held : old) ScorerSlot::Retire(*held);
    version = std::move(next);
    return absl::OkStatus();
  }

  Options options;
  std::vector<std::string> columns;
  std::vector<std::string> tasks;

  std::mutex applying;  // One delta at a time. It is taken before `cloning`.
  std::mutex cloning;   // Guards `slots`. Changing `version` takes both.
  std::shared_ptr<const ModelVersion> version;
  std::vector<std::weak_ptr<ScorerSlot>> slots;
};

struct Predictor::State {
  std::shared_ptr<Export> source;
  std::shared_ptr<ScorerSlot> slot = std::make_shared<ScorerSlot>();
};

Predictor::Predictor(std::unique_ptr<State> state) : state_(std::move(state)) {}
Predictor::~Predictor() = default;

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Open(const std::string& folder) {
  return Open(folder, {});
}

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Open(const std::string& folder,
                                                           const Options& options) {
  if (options.threads < 1) return BadInput("threads must be 1 or more, not ", options.threads);
  auto model = std::make_shared<Export>();
  model->options = options;
  SHOAL_ASSIGN_OR_RETURN(const auto saved, OpenExportToServe(folder, options));
  model->columns = RequestDecoder(saved->config).columns();
  model->tasks = NamesOfTasks(saved->config);
  SHOAL_ASSIGN_OR_RETURN(model->version, LoadModelVersion(saved, options));
  return Create(model);
}

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Create(const std::shared_ptr<Export>& model) {
  auto state = std::make_unique<State>(State{model});
  const std::lock_guard lock(model->cloning);
  SHOAL_ASSIGN_OR_RETURN(auto scorer, RequestScorer::Create(model->version, model->options));
  state->slot->Exchange(std::move(scorer));
  std::erase_if(model->slots, [](const auto& slot) { return slot.expired(); });
  model->slots.push_back(state->slot);
  return std::unique_ptr<Predictor>(new Predictor(std::move(state)));
}

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Clone() const {
  return Create(state_->source);
}

absl::Status Predictor::ApplyDelta(const std::string& folder) {
  Export& model = *state_->source;
  const std::lock_guard lock(model.applying);
  SHOAL_ASSIGN_OR_RETURN(const auto delta, OpenExportToServe(folder, model.options));
  SHOAL_RETURN_IF_ERROR(CheckIsNextDelta(*delta, *model.version));
  if (RequestDecoder(delta->config).columns() != model.columns ||
      NamesOfTasks(delta->config) != model.tasks) {
    return BadInput(folder, " has other columns or tasks than the model that is served; ",
                    "Predictor::Open takes it");
  }
  SHOAL_ASSIGN_OR_RETURN(auto next, LoadNextVersion(delta, *model.version, model.options));
  return model.SwitchTo(std::move(next));
}

const std::vector<std::string>& Predictor::columns() const { return state_->source->columns; }
const std::vector<std::string>& Predictor::tasks() const { return state_->source->tasks; }

absl::StatusOr<double> Predictor::Predict(const Request& request) {
  SHOAL_RETURN_IF_ERROR(CheckOneTask(tasks()));
  SHOAL_ASSIGN_OR_RETURN(const std::vector<double> predictions, PredictAll(request));
  return predictions.front();
}

absl::StatusOr<std::vector<double>> Predictor::Predict(const Request& shared,
                                                       std::span<const Request> candidates) {
  SHOAL_RETURN_IF_ERROR(CheckOneTask(tasks()));
  return state_->slot->Score(shared, candidates);
}

absl::StatusOr<std::vector<double>> Predictor::PredictAll(const Request& request) {
  return state_->slot->Score(request);
}

absl::StatusOr<std::vector<std::vector<double>>> Predictor::PredictAll(
    const Request& shared, std::span<const Request> candidates) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<double> flat, state_->slot->Score(shared, candidates));
  std::vector<std::vector<double>> predictions;
  predictions.reserve(candidates.size());
  for (auto first = flat.begin(); first != flat.end(); first += std::ssize(tasks())) {
    predictions.emplace_back(first, first + std::ssize(tasks()));
  }
  return predictions;
}

}  // namespace shoal
