#include <algorithm>
#include <limits>
#include <memory>

#include "engine/config/fields.h"
#include "engine/config/limits.h"
#include "engine/config/names.h"
#include "engine/config/sections.h"

namespace shoal::schema {
namespace {

// An entry of `tasks`, which Config spreads over two lists.
struct TaskEntry : TaskConfig {
  LabelColumn label;
};
using TaskEntries = std::vector<TaskEntry>;

// `all` ends with `task` while that is read.
Field GivenTask(TaskEntry& task, const TaskEntries& all) {
  const auto read = [&task, &all](const YamlValue& value) {
    const auto given = std::find_if(all.begin(), all.end() - 1, [&](const TaskEntry& earlier) {
      return earlier.name == value.Text() && earlier.loss == LossKind::kBinary;
    });
    if (given == all.end() - 1) return value.Fail(value.Text(), " is not an earlier binary task");
    task.given = static_cast<int>(given - all.begin());
  };
  return {read, [&task, &all](KeyFlags /*left_out*/) {
            return task.given ? ToYaml(all[*task.given].name) : YamlOutput();
          }};
}

Keys TaskKeys(TaskEntry& task, const TaskEntries& all) {
  using enum LossKind;
  const auto of = [&task](const std::vector<LossKind>& losses) -> WhyUnread {
    return [&task, losses] {
      return std::ranges::count(losses, task.loss) > 0
                 ? ""
                 : Cat("with loss ", NameOf(task.loss, kLossNames));
    };
  };
  const auto is_binary = [&task] { return task.loss == kBinary; };
  const WhyUnread labelled = of({kBinary, kSquared, kHuber});
  const WhyUnread regression = of({kSquared, kHuber});
  constexpr double kLargest = std::numeric_limits<float>::max();
  return {
      {"loss", OneOf(task.loss, kLossNames), "what the task minimizes"},
      Key{"label", LabelSection(task.label), "the column to predict", kFreeWhenScoring, labelled}
          .DefaultBy([&task] { task.label.column = task.name; }),
      Key{"in", Value(task.in, ReadNames), "the features and blocks that the task reads", 0,
          of({kBinary, kSquared, kHuber, kNextItem})}
          .DefaultBy([] {})
          .UnprintedIf(task.in.empty()),
      {"tower", Value(task.tower, ReadWidths), "the widths of the task's own hidden layers", 0,
       labelled},
      {"wide", Boolean(task.wide), "whether each id and numeric input has a weight in the logit", 0,
       labelled},
      {"weight", Number(task.weight), "the factor on the task's loss", kWarnsOnResume},
      {"given", GivenTask(task, all), "the task whose probability multiplies this one's", 0,
       ReadOnlyIf(is_binary, "unless the loss is binary")},
      {"query", Value(task.query, ReadNames), "the block that looks for a candidate", kRequired,
       of({kRetrieval})},
      {"candidate", Value(task.candidate, ReadNames), "the block that it is to find", kRequired,
       of({kRetrieval})},
      {"items", Text(task.items), "the sequence whose next item is predicted", kRequired,
       of({kNextItem})},
      {"negatives", Count(task.negatives, 1, kMaxNegatives),
       "the rows that a step draws to compare with", kWarnsOnResume, of({kNextItem})},
      {"temperature", Number(task.temperature, {.min = 1e-3, .max = 1e3}),
       "what a cosine is divided by", kWarnsOnResume, of({kRetrieval, kNextItem})},
      {"mean", OrAuto(Number(task.mean, {.min = -kLargest, .max = kLargest})),
       "what is subtracted from a regression's label", 0, regression},
      {"deviation",
       OrAuto(Number(task.deviation, {.min = std::numeric_limits<float>::min(), .max = kLargest})),
       "what a regression's label is divided by", 0, regression},
  };
}

void CheckTask(const YamlValue& keys, TaskEntry& task, const Config& config) {
  CheckPartName(keys);
  constexpr std::string_view kOfShortForm[] = {"bottom", "all_vectors", "dot", "cross", "top"};
  const std::vector<BlockSpec>& blocks = config.model.blocks;
  if (blocks.empty() ? std::ranges::count(kOfShortForm, task.name) > 0
                     : std::ranges::count(blocks, task.name, &BlockSpec::name) > 0) {
    keys.Fail(blocks.empty() ? "a part of the model" : "a block",
              " has this name too, and their tensors could not be told apart");
  }
  LabelColumn& label = task.label;
  if (IsMatching(task.loss)) {
    label = {.may_be_missing = true, .is_absent = true};
    return;
  }
  label.is_number = IsRegression(task.loss);
  label.may_be_missing = true;
  const YamlValue place = keys["label"].present() ? keys["label"] : keys;
  if (label.is_number && label.rule.is_set()) {
    place.Fail("at_least and positive make a label of 0 or 1, which needs the loss binary");
  }
  const DataSpec& spec = config.data.spec;
  if (std::ranges::count(spec.numeric, label.column, &NumericColumn::column) > 0 ||
      std::ranges::count(spec.features, label.column, &IdColumn::column) > 0 ||
      std::ranges::count(spec.features, label.column, &IdColumn::weights_column) > 0) {
    place.Fail(LabelIsFeature(label.column));
  }
  if (label.column == spec.weight) place.Fail("the label cannot also be data.weight");
}

void TakeTasks(const YamlValue& value, const TaskEntries& entries, Config& config) {
  value.Root()["data"]["label"].NeverRead("with tasks, which have labels of their own");
  if (entries.empty() || std::ssize(entries) > kMaxTasks) {
    return value.Fail("expected from 1 to ", kMaxTasks, " tasks");
  }
  if (std::ranges::count(entries, 0.0F, &TaskEntry::weight) == std::ssize(entries)) {
    value.Fail("every task has the weight 0, so nothing would be learned");
  }
  config.has_named_tasks = true;
  config.tasks.assign(entries.begin(), entries.end());
  config.data.spec.labels.clear();
  for (const TaskEntry& entry : entries) config.data.spec.labels.push_back(entry.label);
  if (std::ranges::count(entries, LossKind::kBinary, &TaskEntry::loss) == 0) {
    value.Root()["data"]["negative_rate"].NeverRead("without a binary task");
  }
}

}  // namespace

Field TasksSection(Config& config) {
  const auto entries = std::make_shared<TaskEntries>();
  for (size_t i = 0; config.has_named_tasks && i < config.tasks.size(); ++i) {
    entries->push_back({config.tasks[i], config.data.spec.labels[i]});
  }
  const Field tasks = Repeated(*entries, [entries, &config](TaskEntry& task) {
    const Field keys = Section(TaskKeys(task, *entries));
    return Checked(keys, [&](const YamlValue& value) { CheckTask(value, task, config); });
  });
  return Checked(
      tasks, [entries, &config](const YamlValue& value) { TakeTasks(value, *entries, config); });
}

}  // namespace shoal::schema
