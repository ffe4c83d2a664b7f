#include "engine/train/loop/divergence.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/metrics/task_sums.h"
#include "engine/train/loop/match_tally.h"

namespace shoal {
namespace {

constexpr int64_t kSamplesToJudge = 512;
constexpr size_t kMostBatchesToJudge = 16;
// A loss that has grown by this factor has blown up.
constexpr double kBlowUp = 100;
// A healthy model rarely passes the first, and only on inputs of a huge scale. For a regression all
// three are in units of its deviation.
constexpr double kSaturatedOutput = 50;
constexpr double kAbsurdOutput = 1e6;
constexpr double kFarOff = 2;
// Where most labels are missing, fewer than these may be far off by chance.
constexpr int64_t kLeastLabels = 40;

// Counts one task's outputs for the samples that have weight and its label.
struct OutputCounts {
  void operator+=(const OutputCounts& other) {
    all += other.all;
    saturated += other.saturated;
    absurd += other.absurd;
    far_off += other.far_off;
    alike += other.alike;
    weight += other.weight;
  }

  int64_t all = 0;
  int64_t saturated = 0;
  int64_t absurd = 0;
  int64_t far_off = 0;
  int64_t alike = 0;  // Those with the most common value, as a network of dead units gives.
  double weight = 0;  // As in the training loss.
};

// The label of a regression as its loss sees it.
double Standardized(const TaskConfig& task, double value) {
  return (value - task.mean.value_or(0)) / task.deviation.value_or(1);
}

double LossOfError(LossKind loss, double error) {
  const double size = std::abs(error);
  return loss == LossKind::kHuber && size > 1 ? size - 0.5 : size * size / 2;
}

// What the latest batches show of one task.
class TaskTally {
 public:
  TaskTally(const Config& config, const TaskLabels& labels, size_t task)
      : task_(config.tasks[task]),
        labels_(labels),
        logit_shift_(std::log(config.data.negative_rate)) {}

  void Add(const Batch& batch, int64_t row, float output) {
    const float label = labels_.Label(batch, row);
    if (std::isnan(label)) return;
    // How large the output is, and how far on the wrong side, as training sees it.
    double size = 0;
    double error = 0;
    if (labels_.is_binary()) {
      sums_.AddBinary(output, label, labels_.Weight(batch, row));
      size = std::abs(output - logit_shift_);
      error = (1 - 2 * label) * (output - logit_shift_);
    } else {
      sums_.AddRegression(output, label, labels_.Weight(batch, row));
      const double wanted = Standardized(task_, label);
      const double given = Standardized(task_, output);
      size = std::abs(given) / (1 + std::abs(wanted));  // A large label needs a large output.
      error = std::abs(given - wanted);
    }
    ++counts_.all;
    counts_.saturated += size > kSaturatedOutput ? 1 : 0;
    counts_.absurd += size > kAbsurdOutput ? 1 : 0;
    counts_.far_off += error > kFarOff ? 1 : 0;
    counts_.weight += batch.sample_weights.data()[row];
    outputs_.push_back(output);
  }

  // Adds the samples of the other ranks. All call it together.
  void Finish(const World& world) {
    std::ranges::sort(outputs_);
    for (auto run = outputs_.begin(); run != outputs_.end();) {
      const auto past = std::upper_bound(run, outputs_.end(), *run);
      counts_.alike = std::max<int64_t>(counts_.alike, past - run);
      run = past;
    }
    for (const OutputCounts& counts : world.AllGatherOne(std::exchange(counts_, {}))) {
      counts_ += counts;
    }
    SumOverRanks(world, {&sums_, 1});
  }

  // The run's first and highest loss are for a task of weight 1. The batches have `samples`.
  std::optional<std::string> Symptom(double first_loss, double highest_loss, int64_t samples,
                                     int ranks) const {
    constexpr double kMargin = 0.98;
    if (sums_.weight == 0) return std::nullopt;
    const bool is_binary = labels_.is_binary();
    const TaskMetrics metrics = sums_.ToMetrics(is_binary);
    const double loss = is_binary ? *metrics.log_loss : RegressionLoss(*metrics.rmse);
    // Samples with one label have no mean to beat, so a coin or the training mean stands in for it.
    const double of_guess = is_binary ? std::log(2) : RegressionLoss(task_.deviation.value_or(1));
    const bool guesses = !(metrics.relative_loss.value_or(loss / of_guess) < kMargin);
    const std::string symptom =
        absl::StrFormat("its %s on the latest batches is %.3g", is_binary ? "log loss" : "RMSE",
                        is_binary ? *metrics.log_loss : *metrics.rmse);
    // With rare positives, a model that is sure of 0 may have no loss on these samples.
    if (2 * counts_.absurd > counts_.all && (guesses || !metrics.relative_loss)) {
      return Cat(symptom, is_binary ? ", and its logits are beyond a million"
                                    : ", and its predictions are a million deviations off");
    }
    if (!guesses) return std::nullopt;
    const double per_sample = counts_.weight / static_cast<double>(samples);
    // The run's first loss says little of a regression of small weight, which may start far higher.
    const double own_start = std::max(first_loss, is_binary ? 0 : per_sample * LossAtTheMean());
    const bool own_rose = per_sample * loss > kBlowUp * own_start;
    if (!own_rose && highest_loss <= kBlowUp * first_loss) return std::nullopt;
    const std::string rise =
        absl::StrFormat("its loss rose from %.3g to %.3g, and ", own_rose ? own_start : first_loss,
                        std::max(highest_loss, per_sample * loss));
    const bool has_labels = counts_.all >= kLeastLabels || 2 * counts_.all > samples;
    const bool often_wrong =
        has_labels && 5 * counts_.far_off > counts_.all && metrics.relative_loss > 2;
    if (often_wrong || 10 * counts_.saturated > counts_.all) return Cat(rise, symptom);
    if (10 * counts_.alike > 9 * counts_.all && counts_.all >= 10 * int64_t{ranks}) {
      return Cat(rise, "it gives nearly all samples the same prediction");
    }
    return std::nullopt;
  }

 private:
  double RegressionLoss(double error) const {
    return LossOfError(task_.loss, error / task_.deviation.value_or(1));
  }

  // That of a regression which predicts the mean that it is standardized with, as a new one does.
  double LossAtTheMean() const {
    return RegressionLoss(std::hypot(std::sqrt(sums_.label_scatter / sums_.weight),
                                     sums_.mean_label - task_.mean.value_or(0)));
  }

  const TaskConfig& task_;
  const TaskLabels& labels_;
  double logit_shift_;  // What data.negative_rate adds outside training.
  OutputCounts counts_;
  std::vector<float> outputs_;
  TaskSums sums_;
};

}  // namespace

DivergenceCheck::DivergenceCheck(const Config& config)
    : config_(config), labels_(TaskLabels::OfAllTasks(config, config.data.negative_rate)) {}

void DivergenceCheck::Submitted(std::shared_ptr<const Batch> batch) {
  samples_ += batch->global_real_samples;
  batches_.push_back(std::move(batch));
  while (batches_.size() > kMostBatchesToJudge ||
         samples_ - batches_.front()->global_real_samples >= kSamplesToJudge) {
    samples_ -= batches_.front()->global_real_samples;
    batches_.pop_front();
  }
}

void DivergenceCheck::Finished(const StepResult& step, int64_t epoch) {
  if (!std::isfinite(step.loss)) return;
  if (first_loss_ == 0) first_loss_ = step.loss;
  highest_loss_ = std::max<double>(highest_loss_, step.loss);

  if (epoch != sums_.epoch) sums_ = {.epoch = epoch};
  const Batch& batch = step.batch;
  const std::span<const float> weights(batch.sample_weights.data(), batch.real_samples);
  ++sums_.steps;
  sums_.samples += batch.global_real_samples;
  sums_.loss += step.loss * static_cast<double>(batch.global_real_samples);
  sums_.weight += std::reduce(weights.begin(), weights.end());
  sums_.tasks.resize(labels_.size());
  for (int task = 0; task < std::ssize(labels_); ++task) {
    IsMatching(config_.tasks[task].loss) ? AddQueries(batch, task) : AddLabels(batch, task);
  }
}

void DivergenceCheck::AddQueries(const Batch& batch, int task) {
  const double weight = QueryWeightOf(config_, task, batch);
  sums_.tasks[task].weight += weight;
  sums_.tasks[task].loss_at_mean +=
      weight * LossLevelsOf(config_, task, batch.global_real_samples).guessing;
}

double DivergenceCheck::EpochWeight(const World& world) const {
  const std::vector<double> weights = world.AllGatherOne(sums_.weight);
  return std::reduce(weights.begin(), weights.end());
}

// A matching task's loss starts far above a label's, and would hide its rise.
DivergenceCheck::LossRange DivergenceCheck::RangeForLabelledTasks(const World& world) const {
  double labelled = 0;
  double worst_matches = 0;
  for (int task = 0; task < std::ssize(labels_); ++task) {
    const TaskConfig& settings = config_.tasks[task];
    if (IsMatching(settings.loss)) {
      worst_matches += settings.weight * LossLevelsOf(config_, task, config_.train.batch).worst;
    } else {
      labelled += settings.weight;
    }
  }
  if (labelled == 0) return {};
  const LossRange all = {first_loss_ / labelled, highest_loss_ / labelled};
  const double weight = worst_matches > 0 ? EpochWeight(world) : 0;
  if (weight == 0) return all;
  const double per_sample = weight / static_cast<double>(sums_.samples);
  return {std::min(all.first, per_sample * std::log(2)),
          all.highest - per_sample * worst_matches / labelled};
}

void DivergenceCheck::AddLabels(const Batch& batch, size_t task) {
  const TaskLabels& labels = labels_[task];
  const TaskConfig& settings = config_.tasks[task];
  LabelSums sums = sums_.tasks[task];
  for (int64_t row = 0; row < batch.real_samples; ++row) {
    const double label = labels.Label(batch, row);
    if (std::isnan(label)) continue;
    const double weight = batch.sample_weights.data()[row];
    sums.weight += weight;
    if (labels.is_binary()) {
      sums.positives += weight * label;
    } else {
      sums.loss_at_mean += weight * LossOfError(settings.loss, Standardized(settings, label));
    }
  }
  sums_.tasks[task] = sums;
}

std::optional<std::string> DivergenceCheck::DoubtAboutLoss(const World& world) const {
  constexpr double kFarAbove = 1.5;
  constexpr int64_t kLeastSamples = 100;
  constexpr double kStepsToLearnTheMean = 200;  // A new model starts no better than a coin.
  if (doubt_about_matches_) return doubt_about_matches_;
  const double weight = EpochWeight(world);
  if (sums_.samples < kLeastSamples || weight == 0) return std::nullopt;
  double guessing = 0;
  double untrained = 0;
  for (size_t task = 0; task < labels_.size(); ++task) {
    LabelSums all;
    for (const LabelSums& sums : world.AllGatherOne(sums_.tasks[task])) {
      all = {all.weight + sums.weight, all.positives + sums.positives,
             all.loss_at_mean + sums.loss_at_mean};
    }
    if (all.weight == 0) continue;
    const double share = config_.tasks[task].weight * all.weight / weight;
    if (IsMatching(config_.tasks[task].loss)) {
      const MatchLossLevels levels =
          LossLevelsOf(config_, static_cast<int>(task), config_.train.batch);
      guessing += share * all.loss_at_mean / all.weight;
      untrained += share * levels.untrained;
    } else if (labels_[task].is_binary()) {
      const double mean = std::clamp(all.positives / all.weight, 1e-3, 1 - 1e-3);
      guessing += share * (-mean * std::log(mean) - (1 - mean) * std::log(1 - mean));
      untrained += share * std::log(2);
    } else {
      guessing += share * all.loss_at_mean / all.weight;
      untrained += share * (all.loss_at_mean / all.weight + 0.5);  // Off by one deviation more.
    }
  }
  const double early = std::min(1.0, kStepsToLearnTheMean / static_cast<double>(sums_.steps));
  const double loss = sums_.loss / weight;
  if (loss <= kFarAbove * std::lerp(guessing, untrained, early)) return std::nullopt;
  const bool matches = std::ranges::any_of(config_.tasks, IsMatching, &TaskConfig::loss);
  return absl::StrFormat(
      "the training loss of %.3g is far above the %.3g of %s, so the model may be useless", loss,
      guessing, matches ? "guessing" : "predicting the mean label");
}

absl::StatusOr<std::optional<std::string>> DivergenceCheck::Run(const World& world,
                                                                Pipeline& pipeline) {
  std::vector<TaskTally> tallies;
  std::vector<MatchTally> matches;
  for (int task = 0; task < std::ssize(labels_); ++task) {
    tallies.emplace_back(config_, labels_[task], task);  // Without labels it counts nothing.
    const TaskConfig& settings = config_.tasks[task];
    if (IsMatching(settings.loss) && settings.weight > 0) matches.emplace_back(config_, task);
  }
  struct RowCounts {
    int64_t all = 0;
    int64_t not_finite = 0;
  };
  RowCounts rows;
  const auto add = [&](const StepResult& step) {
    for (MatchTally& tally : matches) tally.Add(step);
    for (int64_t row = 0; row < step.batch.real_samples; ++row) {
      if (step.batch.sample_weights.data()[row] == 0) continue;
      const auto outputs = step.outputs.subspan(row * tallies.size(), tallies.size());
      ++rows.all;
      if (!std::all_of(outputs.begin(), outputs.end(), [](float x) { return std::isfinite(x); })) {
        ++rows.not_finite;
        continue;
      }
      for (size_t i = 0; i < tallies.size(); ++i) tallies[i].Add(step.batch, row, outputs[i]);
    }
    return absl::OkStatus();
  };
  for (const std::shared_ptr<const Batch>& batch : batches_) {
    const absl::Status status =
        pipeline.Submit({.batch = batch, .kind = StepKind::kPredict, .on_finish = add});
    // A lack of memory must not keep the run from being saved.
    if (absl::IsResourceExhausted(status) && World::IsOnAllRanks(status)) break;
    SHOAL_RETURN_IF_ERROR(status);
  }
  SHOAL_RETURN_IF_ERROR(pipeline.Drain());
  for (const RowCounts& counts : world.AllGatherOne(std::exchange(rows, {}))) {
    rows = {rows.all + counts.all, rows.not_finite + counts.not_finite};
  }
  if (2 * rows.not_finite > rows.all) {
    return Cat(rows.not_finite, " of ", rows.all, " predictions are not finite");
  }
  const LossRange losses = RangeForLabelledTasks(world);
  for (size_t task = 0; task < tallies.size(); ++task) {
    if (config_.tasks[task].weight == 0) continue;
    tallies[task].Finish(world);
    const std::optional<std::string> symptom =
        tallies[task].Symptom(losses.first, losses.highest, samples_, world.size());
    if (symptom) return AboutTask(labels_[task].name(), *symptom);
  }
  doubt_about_matches_.reset();
  flaws_.clear();
  for (MatchTally& tally : matches) {
    tally.Finish(world);
    const std::string& name = labels_[tally.task()].name();
    if (const auto symptom = tally.Symptom()) return AboutTask(name, *symptom);
    if (const auto flaw = tally.Flaw()) flaws_.push_back(AboutTask(name, *flaw));
    if (const auto doubt = tally.Doubt()) doubt_about_matches_ = AboutTask(name, *doubt);
  }
  return std::nullopt;
}

}  // namespace shoal
