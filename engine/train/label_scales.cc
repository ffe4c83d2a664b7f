#include "engine/train/label_scales.h"

#include <algorithm>
#include <limits>

#include "engine/saved/saved_model.h"
#include "engine/train/data_files.h"
#include "io/batches/label_moments.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

bool LacksLabelScale(const TaskConfig& task) {
  return task.loss != LossKind::kBinary && !(task.mean && task.deviation);
}

}  // namespace

void TakeLabelScales(const Config& source, Config& config) {
  for (TaskConfig& task : config.tasks) {
    const auto former = std::ranges::find(source.tasks, task.name, &TaskConfig::name);
    if (!LacksLabelScale(task) || former == source.tasks.end()) continue;
    if (!task.mean) task.mean = former->mean;
    if (!task.deviation) task.deviation = former->deviation;
  }
}

void ResolveLabelScales(Config& config, Reporter& reporter, const OnProgress& on_progress) {
  const auto lacks_any = [&] { return std::ranges::any_of(config.tasks, LacksLabelScale); };
  if (lacks_any() && !config.checkpoint.init_from.empty()) {
    // The warm start reports a source that does not open.
    const absl::StatusOr<SavedModel> source = OpenSavedModel(config.checkpoint.init_from);
    if (source.ok()) TakeLabelScales(source->config, config);
  }
  if (!lacks_any()) return;
  ReadOptions pass = TrainingData(config.data);
  pass.seed = config.seed;
  const std::vector<LabelMoments> sample = SampleLabelMoments(config.data.spec, pass, on_progress);
  for (size_t i = 0; i < sample.size(); ++i) {
    TaskConfig& task = config.tasks[i];
    if (!LacksLabelScale(task)) continue;
    if (!task.mean) task.mean = sample[i].mean;
    if (task.deviation) continue;
    // The loss divides by it, in fp32.
    const bool varies = sample[i].deviation() >= std::numeric_limits<float>::min();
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

void BroadcastLabelScales(Config& config, const World& world) {
  std::vector<std::optional<double>> values;
  for (const TaskConfig& task : config.tasks) {
    values.insert(values.end(), {task.mean, task.deviation});
  }
  world.Broadcast(values, 0);
  for (size_t i = 0; i < config.tasks.size(); ++i) {
    config.tasks[i].mean = values[2 * i];
    config.tasks[i].deviation = values[2 * i + 1];
  }
}

}  // namespace shoal
