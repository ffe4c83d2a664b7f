#include "engine/serving/predictor.h"

#include <mutex>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/serving/probability.h"
#include "engine/serving/request_scorer.h"
#include "engine/serving/scorer_slot.h"
#include "engine/serving/scoring_config.h"
#include "engine/tuning/tuning_file.h"
#include "io/characters.h"
#include "kernels/runtime/batch.h"
#include "kernels/runtime/host/cpu_threads.h"

namespace shoal {
namespace {

void PrintWarning(const std::string& warning) {
  std::fprintf(stderr, "shoal: warning: %s\n", warning.c_str());
}

absl::StatusOr<std::unique_ptr<Tuner>> ReadTuner(const std::string& path, const Device& device,
                                                 const Warn& warn) {
  const TuningFile file(path, device.ordinal(), ValidatorsOf(device), warn);
  if (!file.Exists()) return BadInput("the tuning file ", file.path(), " does not exist");
  SHOAL_ASSIGN_OR_RETURN(const std::vector<TuningEntry> entries, file.Read());
  auto tuner = std::make_unique<Tuner>(warn);
  tuner->table().Merge(entries);
  return tuner;
}

absl::Status CheckOneTask(const std::vector<std::string>& tasks) {
  if (tasks.size() == 1) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("the model has the tasks ", absl::StrJoin(tasks, ", "),
                                           ", and Predict gives one number; call PredictAll"));
}

absl::StatusOr<std::shared_ptr<const SavedModel>> OpenExportToServe(const std::string& folder,
                                                                    int max_batch) {
  SHOAL_ASSIGN_OR_RETURN(SavedModel saved, OpenForScoring(folder, {}));
  if (saved.store->manifest().kind != Manifest::Kind::kExport) {
    return BadInput(folder, " is not an export; shoal export makes one from it");
  }
  const int64_t most = kMaxIdsPerBatch / std::ssize(saved.config.features);
  if (max_batch < 1 || max_batch > most) {
    return BadInput("max_batch must be from 1 to ", most, ", not ", max_batch);
  }
  return std::make_shared<SavedModel>(std::move(saved));
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadVersion(
    const std::shared_ptr<const SavedModel>& saved, std::unique_ptr<ServedTables> tables,
    Device& device) {
  SHOAL_ASSIGN_OR_RETURN(auto weights,
                         ServedModel::Create(*saved, *tables, device, /*max_samples=*/0));
  saved->store->CloseFiles();
  return std::make_shared<ModelVersion>(ModelVersion{saved, std::move(tables), std::move(weights)});
}

absl::Status CheckIsNextDelta(const TensorStore& delta, const TensorStore& served) {
  const std::string folder = delta.folder().string();
  const std::optional<Manifest::Base>& base = delta.manifest().base;
  if (!base) return BadInput(folder, " is a full export, not a delta; Predictor::Open takes it");
  const std::string& checksum = served.manifest().checksum;
  if (base->checksum == checksum) return absl::OkStatus();
  if (delta.manifest().checksum == checksum) return BadInput(folder, " is being served already");
  return BadInput(folder, " is a delta on ", Excerpt(base->folder), " with the checksum ",
                  base->checksum, ", but the predictor serves ", served.folder().string(), " with ",
                  checksum, "; apply deltas in their order, or open this one");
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
  std::shared_ptr<const SavedModel> opened;  // It maps the full export for all versions.
  std::vector<std::string> columns;
  std::vector<std::string> tasks;
  std::unique_ptr<Tuner> tuner;
  std::unique_ptr<Device> device;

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
  SHOAL_ASSIGN_OR_RETURN(model->opened, OpenExportToServe(folder, options.max_batch));
  model->columns = RequestDecoder(model->opened->config.data.spec).columns();
  model->tasks = NamesOfTasks(model->opened->config);

  const CpuThreads threads(options.threads);
  if (options.gpu) {
    SHOAL_ASSIGN_OR_RETURN(model->device, OpenCudaDevice(*options.gpu));
  } else {
    model->device = OpenCpuDevice(options.threads);
  }
  if (!options.tuning_file.empty()) {
    SHOAL_ASSIGN_OR_RETURN(model->tuner, ReadTuner(options.tuning_file, *model->device,
                                                   options.warn ? options.warn : PrintWarning));
    model->device->set_tuner(model->tuner.get());
  }
  SHOAL_ASSIGN_OR_RETURN(auto tables,
                         ServedTables::Open(*model->opened, *model->device, options.verify));
  SHOAL_ASSIGN_OR_RETURN(model->version,
                         LoadVersion(model->opened, std::move(tables), *model->device));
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
  SHOAL_ASSIGN_OR_RETURN(const auto delta, OpenExportToServe(folder, model.options.max_batch));
  SHOAL_RETURN_IF_ERROR(CheckIsNextDelta(*delta->store, *model.version->saved->store));
  if (RequestDecoder(delta->config.data.spec).columns() != model.columns ||
      NamesOfTasks(delta->config) != model.tasks) {
    return BadInput(folder, " has other columns or tasks than the model that is served; ",
                    "Predictor::Open takes it");
  }
  const CpuThreads threads(model.options.threads);
  SHOAL_ASSIGN_OR_RETURN(auto tables, model.version->tables->After(*delta));
  SHOAL_ASSIGN_OR_RETURN(auto next, LoadVersion(delta, std::move(tables), *model.device));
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
