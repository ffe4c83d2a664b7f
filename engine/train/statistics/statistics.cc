#include "engine/train/statistics/statistics.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "engine/checkpoint/start/resume.h"
#include "engine/config/difference.h"
#include "engine/config/numeric_inputs.h"
#include "engine/saved/saved_model.h"
#include "engine/train/data_files.h"
#include "engine/train/statistics/sorted_values.h"
#include "io/batches/training_sample.h"
#include "io/characters.h"
#include "kernels/dense/encode_numeric.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

bool LacksLabelScale(const TaskConfig& task) {
  return IsRegression(task.loss) && !(task.mean && task.deviation);
}

bool LacksInputScale(const DataConfig& data, size_t input) {
  return IsStandardized(data, input) &&
         !(data.statistics[input].mean && data.statistics[input].deviation);
}

bool LacksBins(const DataConfig& data, size_t input) {
  const NumericStatistics& known = data.statistics[input];
  return data.spec.numeric[input].bins > 0 && known.edges.size() != known.bin_means.size() + 1;
}

bool LacksStatistics(const Config& config) {
  for (size_t i = 0; i < config.data.spec.numeric.size(); ++i) {
    if (LacksInputScale(config.data, i) || LacksBins(config.data, i)) return true;
  }
  return std::ranges::any_of(config.tasks, LacksLabelScale);
}

// The model divides by it, in fp32.
bool IsUsableDeviation(double deviation) { return deviation >= std::numeric_limits<float>::min(); }

void TakeLabelScales(const Config& source, Config& config) {
  for (TaskConfig& task : config.tasks) {
    const auto former = std::ranges::find(source.tasks, task.name, &TaskConfig::name);
    if (!LacksLabelScale(task) || former == source.tasks.end()) continue;
    if (!task.mean) task.mean = former->mean;
    if (!task.deviation) task.deviation = former->deviation;
  }
}

void TakeInputStatistics(const DataConfig& source, DataConfig& data) {
  if (data.numeric_scaling == NumericScaling::kAuto) data.numeric_scaling = source.numeric_scaling;
  const auto key_of = [](const NumericColumn& input) {
    return std::tuple(input.column, input.transform, input.width, input.element);
  };
  std::map<decltype(key_of({})), size_t> places;
  for (size_t i = 0; i < source.spec.numeric.size(); ++i) {
    places[key_of(source.spec.numeric[i])] = i;
  }
  for (size_t i = 0; i < data.spec.numeric.size(); ++i) {
    const auto place = places.find(key_of(data.spec.numeric[i]));
    if (place == places.end()) continue;
    const NumericStatistics& former = source.statistics[place->second];
    NumericStatistics& own = data.statistics[i];
    if (IsStandardized(data, i)) {
      if (!own.mean) own.mean = former.mean;
      if (!own.deviation) own.deviation = former.deviation;
    }
    if (data.spec.numeric[i].bins != source.spec.numeric[place->second].bins) continue;
    if (own.edges.empty()) own.edges = former.edges;
    if (own.bin_means.empty() && own.edges == former.edges) own.bin_means = former.bin_means;
  }
}

void MeasureLabels(const std::vector<Moments>& sample, Config& config, Reporter& reporter) {
  for (size_t i = 0; i < sample.size(); ++i) {
    TaskConfig& task = config.tasks[i];
    if (!LacksLabelScale(task)) continue;
    if (!task.mean) task.mean = sample[i].mean;
    if (task.deviation) continue;
    const bool varies = IsUsableDeviation(sample[i].deviation());
    task.deviation = varies ? sample[i].deviation() : 1;
    if (varies) continue;
    reporter.Warn(Cat("tasks.", task.name, ": a sample of the training data has ",
                      sample[i].count == 0
                          ? "no label"
                          : Cat(Counted(sample[i].count, "label"), ", all ", sample[i].mean),
                      ", so its deviation is taken as 1; if other rows differ, set its `mean` and "
                      "`deviation`"));
  }
}

void MeasureInputs(std::vector<std::vector<float>> sample, DataConfig& data, Reporter& reporter,
                   const OnProgress& on_progress) {
  std::vector<std::string> with_outliers;
  std::vector<std::string> constant;
  for (size_t i = 0; i < sample.size(); ++i) {
    if (!LacksInputScale(data, i) && !LacksBins(data, i)) continue;
    on_progress();
    const SortedValues values(std::move(sample[i]));
    NumericStatistics& own = data.statistics[i];
    if (LacksBins(data, i)) {
      if (own.edges.empty()) own.edges = values.Edges(data.spec.numeric[i].bins);
      own.bin_means = values.BinMeans(own.edges);
    }
    if (!LacksInputScale(data, i)) continue;
    const Moments moments = values.MomentsWithoutOutliers();
    if (!own.mean) own.mean = static_cast<float>(moments.mean);
    if (own.deviation) continue;
    const bool varies = IsUsableDeviation(moments.deviation());
    own.deviation = varies ? static_cast<float>(moments.deviation()) : 1;
    if (varies && moments.count == values.size()) continue;
    std::vector<std::string>& names = varies ? with_outliers : constant;
    const std::string name = Excerpt(data.spec.numeric[i].column);
    if (names.empty() || names.back() != name) names.push_back(name);  // A vector comes once.
  }
  if (!constant.empty()) {
    reporter.Note(Cat("constant or empty in a sample of the training data, and so scaled with the ",
                      "deviation 1: ", JoinFirstFew(constant, ", ")));
  }
  if (with_outliers.empty()) return;
  reporter.Warn(Cat("a few values of ", JoinFirstFew(with_outliers, ", "),
                    " lie far from all others, and read as ", kMostDeviations,
                    " deviations from the mean; if they stand for missing values, list them in the "
                    "column's `missing`"));
}

// A checkpoint whose config is too large to read would be found out only after the training.
absl::Status CheckStatisticsFit(const Config& config) {
  constexpr int64_t kInputsThatSurelyFit = 2000;
  if (!EncodesNumeric(config.data) || EncodedWidth(config.data.spec) <= kInputsThatSurelyFit) {
    return absl::OkStatus();
  }
  const absl::Status status =
      ParseConfig(StoredYaml(config), "the config with its statistics", {}).status();
  if (status.ok()) return status;
  return BadInput(status.message(),
                  "; use fewer `bins` or numeric inputs, or set data.numeric_scaling to none");
}

}  // namespace

void TakeStatistics(const Config& source, Config& config) {
  TakeLabelScales(source, config);
  TakeInputStatistics(source.data, config.data);
}

absl::Status ResolveStatistics(Config& config, Reporter& reporter, const OnProgress& on_progress) {
  DataConfig& data = config.data;
  const auto is_auto = [&] { return data.numeric_scaling == NumericScaling::kAuto; };
  if ((is_auto() || LacksStatistics(config)) && !config.checkpoint.init_from.empty()) {
    // The warm start reports a source that does not open.
    const absl::StatusOr<SavedModel> source = OpenSavedModel(config.checkpoint.init_from);
    if (source.ok()) {
      TakeLabelScales(source->config, config);
      // A model without numeric inputs has no scaling to keep.
      if (!source->config.data.spec.numeric.empty()) TakeInputStatistics(source->config.data, data);
    }
  }
  if (is_auto()) {
    const bool is_synthetic = data.spec.format == DataFormat::kSynthetic;
    data.numeric_scaling = is_synthetic ? NumericScaling::kNone : NumericScaling::kStandard;
  }
  if (LacksStatistics(config)) {
    ReadOptions pass = TrainingData(data);
    pass.seed = config.seed;
    SHOAL_ASSIGN_OR_RETURN(TrainingSample sample, SampleTrainingRows(data.spec, pass, on_progress));
    MeasureLabels(sample.labels, config, reporter);
    MeasureInputs(std::move(sample.numeric), data, reporter, on_progress);
  }
  return CheckStatisticsFit(config);
}

void BroadcastStatistics(Config& config, const World& world) {
  DataConfig& data = config.data;
  data.numeric_scaling = world.AllGatherOne(data.numeric_scaling).front();
  MarkMissingValues(data);

  // Calls `number` and `list` with each statistic, in the same order on all ranks.
  const auto visit = [&](const auto& number, const auto& list) {
    for (TaskConfig& task : config.tasks) {
      number(task.mean);
      number(task.deviation);
    }
    for (NumericStatistics& input : data.statistics) {
      number(input.mean);
      number(input.deviation);
      list(input.edges);
      list(input.bin_means);
    }
  };
  std::vector<std::optional<double>> all;  // An empty one ends each list.
  visit([&](const auto& number) { all.emplace_back(number); },
        [&](const std::vector<float>& list) {
          all.insert(all.end(), list.begin(), list.end());
          all.emplace_back();
        });
  world.Broadcast(all, 0);
  auto next = all.begin();
  visit([&](auto& number) { number = *next++; },
        [&](std::vector<float>& list) {
          list.clear();
          while (const auto value = *next++) list.push_back(static_cast<float>(*value));
        });
}

}  // namespace shoal
