#include "engine/serving/predictor.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/serving/probability.h"
#include "engine/serving/request_decoder.h"
#include "engine/serving/scoring_config.h"
#include "engine/serving/served_model.h"
#include "engine/tuning/tuning_file.h"
#include "kernels/runtime/batch.h"
#include "kernels/runtime/host/cpu_threads.h"
#include "kernels/runtime/host/held_signals.h"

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

}  // namespace

// What clones share.
struct Predictor::Export {
  Options options;
  SavedModel saved;
  std::vector<std::string> tasks;
  std::unique_ptr<Tuner> tuner;
  std::unique_ptr<Device> device;
  std::unique_ptr<ServedTables> tables;
  std::unique_ptr<ServedModel> weights;  // Never run: clones copy from it.
};

struct Predictor::State {
  explicit State(std::shared_ptr<const Export> shared)
      : source(std::move(shared)), decoder(source->saved.config.data.spec) {}

  // The outputs of the samples in the decoder.
  absl::StatusOr<std::span<const float>> Run() {
    const Samples& samples = decoder.samples();
    features.clear();
    for (const FeatureBags& bags : samples.features) {
      features.push_back(
          {bags.lengths.data(), bags.ids, bags.weights.empty() ? nullptr : bags.weights.data()});
    }
    const CpuThreads threads(source->options.threads);
    const HeldSignals held(source->device->kind());
    return model->Run(std::ssize(samples.weights), samples.numeric.data(), features);
  }

  // Returns [candidate][task].
  absl::StatusOr<std::vector<double>> Score(const Request& shared,
                                            std::span<const Request> candidates) {
    const auto blame = [](const absl::Status& status, size_t candidate) {
      return status.ok() ? status : WithContext(status, Cat("candidate ", candidate));
    };
    const size_t tasks = source->tasks.size();
    std::vector<double> predictions;
    predictions.reserve(candidates.size() * tasks);
    for (size_t first = 0; first < candidates.size(); first += source->options.max_batch) {
      const size_t end = std::min(candidates.size(), first + source->options.max_batch);
      SHOAL_RETURN_IF_ERROR(decoder.Start(shared));
      for (size_t i = first; i < end; ++i) {
        SHOAL_RETURN_IF_ERROR(blame(decoder.Append(candidates[i]), i));
      }
      SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs, Run());
      for (size_t i = first; i < end; ++i) {
        const std::span<const float> own = outputs.subspan((i - first) * tasks, tasks);
        SHOAL_RETURN_IF_ERROR(blame(AppendPredictions(source->saved.config, own, predictions), i));
      }
    }
    return predictions;
  }

  std::shared_ptr<const Export> source;
  RequestDecoder decoder;
  std::unique_ptr<ServedModel> model;
  std::vector<RequestBags> features;
};

Predictor::Predictor(std::unique_ptr<State> state) : state_(std::move(state)) {}
Predictor::~Predictor() = default;

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Open(const std::string& folder) {
  return Open(folder, {});
}

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Open(const std::string& folder,
                                                           const Options& options) {
  if (options.threads < 1) return BadInput("threads must be 1 or more, not ", options.threads);
  auto model = std::make_shared<Export>(Export{.options = options});
  SHOAL_ASSIGN_OR_RETURN(model->saved, OpenForScoring(folder, {}));
  if (model->saved.store->manifest().kind != Manifest::Kind::kExport) {
    return BadInput(folder, " is not an export; shoal export makes one from it");
  }
  model->tasks = NamesOfTasks(model->saved.config);
  const int64_t most = kMaxIdsPerBatch / std::ssize(model->saved.config.features);
  if (options.max_batch < 1 || options.max_batch > most) {
    return BadInput("max_batch must be from 1 to ", most, ", not ", options.max_batch);
  }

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
  SHOAL_ASSIGN_OR_RETURN(model->tables,
                         ServedTables::Open(model->saved, *model->device, options.verify));
  SHOAL_ASSIGN_OR_RETURN(model->weights, ServedModel::Create(model->saved, *model->tables,
                                                             *model->device, /*max_samples=*/0));
  return Create(std::move(model));
}

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Create(std::shared_ptr<const Export> model) {
  const CpuThreads threads(model->options.threads);
  auto state = std::make_unique<State>(model);
  SHOAL_ASSIGN_OR_RETURN(state->model, model->weights->Copy(model->options.max_batch));
  if (model->options.cuda_graphs) state->model->UseGraphs();

  // The libraries set themselves up in their first products, which no request should wait for.
  Request blank;
  for (const std::string& column : state->decoder.columns()) blank.push_back({column, ""});
  SHOAL_RETURN_IF_ERROR(state->decoder.Start(blank));
  for (int i = 1; i <= model->options.max_batch; ++i) {
    SHOAL_RETURN_IF_ERROR(state->decoder.Append({}));
    if (i == 1 || i == model->options.max_batch) SHOAL_RETURN_IF_ERROR(state->Run().status());
  }
  return std::unique_ptr<Predictor>(new Predictor(std::move(state)));
}

absl::StatusOr<std::unique_ptr<Predictor>> Predictor::Clone() const {
  return Create(state_->source);
}

const std::vector<std::string>& Predictor::columns() const { return state_->decoder.columns(); }
const std::vector<std::string>& Predictor::tasks() const { return state_->source->tasks; }

absl::StatusOr<double> Predictor::Predict(const Request& request) {
  SHOAL_RETURN_IF_ERROR(CheckOneTask(tasks()));
  SHOAL_ASSIGN_OR_RETURN(const std::vector<double> predictions, PredictAll(request));
  return predictions.front();
}

absl::StatusOr<std::vector<double>> Predictor::Predict(const Request& shared,
                                                       std::span<const Request> candidates) {
  SHOAL_RETURN_IF_ERROR(CheckOneTask(tasks()));
  return state_->Score(shared, candidates);
}

absl::StatusOr<std::vector<double>> Predictor::PredictAll(const Request& request) {
  SHOAL_RETURN_IF_ERROR(state_->decoder.Start(request));
  SHOAL_RETURN_IF_ERROR(state_->decoder.Append({}));
  SHOAL_ASSIGN_OR_RETURN(const std::span<const float> outputs, state_->Run());
  std::vector<double> predictions;
  SHOAL_RETURN_IF_ERROR(AppendPredictions(state_->source->saved.config, outputs, predictions));
  return predictions;
}

absl::StatusOr<std::vector<std::vector<double>>> Predictor::PredictAll(
    const Request& shared, std::span<const Request> candidates) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<double> flat, state_->Score(shared, candidates));
  std::vector<std::vector<double>> predictions;
  predictions.reserve(candidates.size());
  for (auto first = flat.begin(); first != flat.end(); first += std::ssize(tasks())) {
    predictions.emplace_back(first, first + std::ssize(tasks()));
  }
  return predictions;
}

}  // namespace shoal
