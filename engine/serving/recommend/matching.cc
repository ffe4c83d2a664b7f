#include "engine/serving/recommend/matching.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/serving/embedding.h"
#include "io/batches/batch_reader.h"
#include "io/characters.h"
#include "io/formats/file_cursor.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

absl::StatusOr<size_t> FindMatchingTask(const Config& config, const std::string& name) {
  std::vector<std::string> names;
  for (const TaskConfig& task : config.tasks) {
    if (IsMatching(task.loss)) names.push_back(task.name);
  }
  if (names.empty()) {
    return BadInput(
        "recommend needs a task with the loss retrieval or next_item, and the model has none; "
        "shoal predict scores rows that each name their candidate");
  }
  if (name.empty() && names.size() > 1) {
    return BadInput("several tasks can recommend; choose with --task from ",
                    absl::StrJoin(names, ", "));
  }
  if (!name.empty() && std::ranges::count(names, name) == 0) {
    return BadInput("--task: the model has no retrieval or next_item task ", Excerpt(name),
                    "; it has ", absl::StrJoin(names, ", "));
  }
  return std::ranges::find(config.tasks, name.empty() ? names.front() : name, &TaskConfig::name) -
         config.tasks.begin();
}

void AppendIfNew(const std::string& column, std::vector<std::string>& columns) {
  if (std::ranges::count(columns, column) == 0) columns.push_back(column);
}

DataSpec SpecOfCandidateBlock(const Config& config, ValueId block) {
  DataSpec spec = config.data.spec;
  spec.kept_optional = true;  // The inputs decide which columns a file must have.
  for (const ValueId source : config.model.graph.SourcesOf(block)) {
    if (source == config.model.graph.numeric()) {
      for (const NumericColumn& input : spec.numeric) AppendIfNew(input.column, spec.kept);
      continue;
    }
    const IdColumn& feature = spec.features[source];
    AppendIfNew(feature.column, spec.kept);
    if (!feature.weights_column.empty() && !feature.has_inline_weights()) {
      AppendIfNew(feature.weights_column, spec.kept);
    }
  }
  return spec;
}

// A file of training rows has both the history and a single item, so pooled features come first.
std::vector<DataSpec> SpecsOfOneItem(const Config& config, ValueId items) {
  const std::vector<IdColumn>& features = config.data.spec.features;
  std::vector<IdColumn> columns;
  const auto add_of_table = [&](bool sequences) {
    for (size_t i = 0; i < config.own_features(); ++i) {
      if (features[i].table == features[items].table && std::cmp_not_equal(i, items) &&
          (config.features[i].pooling == Pooling::kNone) == sequences) {
        columns.push_back(features[i]);
      }
    }
  };
  add_of_table(/*sequences=*/false);
  columns.push_back(features[items]);
  add_of_table(/*sequences=*/true);
  columns.emplace_back(features[items]).column = features[items].table;

  std::vector<DataSpec> specs;
  for (IdColumn& column : columns) {
    if (!column.has_inline_weights()) column.weights_column.clear();
    column.optional = column.keeps_target = false;
    column.max_length.reset();
    column.as_long_as.reset();
    DataSpec& spec = specs.emplace_back(config.data.spec);
    spec.numeric.clear();
    spec.features = {column};
    spec.kept = {column.column};
  }
  return specs;
}

}  // namespace

absl::StatusOr<Matching> FindMatching(const Config& config, const std::string& task,
                                      const std::string& candidates) {
  SHOAL_ASSIGN_OR_RETURN(const size_t index, FindMatchingTask(config, task));
  const TaskMatch match = config.model.graph.tasks()[index].match.value();
  Matching matching = {.task = config.tasks[index].name,
                       .is_next_item = config.tasks[index].loss == LossKind::kNextItem,
                       .match = match,
                       .dim = config.model.graph.values()[match.query].width,
                       .queries = config,
                       .candidates = config};
  SHOAL_RETURN_IF_ERROR(ChooseEmbedding(matching.task + ".query", matching.queries));
  DataConfig& data = matching.candidates.data;
  data.train = data.eval = {candidates};
  data.lanes = 1;  // So the rows come in the order of the files.
  std::vector<DataSpec> specs;
  if (matching.is_next_item) {
    specs = SpecsOfOneItem(config, match.candidate);
    data.statistics.clear();
    data.default_transforms.clear();
    matching.candidates.train.batch = 4096;  // They pass no layer.
  } else {
    SHOAL_RETURN_IF_ERROR(ChooseEmbedding(matching.task + ".candidate", matching.candidates));
    specs = {SpecOfCandidateBlock(matching.candidates, match.candidate)};
    matching.queries.model.embedded.push_back(match.candidate);
  }
  // data.columns names the columns of the training files, and a list of candidates has fewer.
  matching.candidate_specs = specs;
  for (DataSpec& spec : matching.candidate_specs) spec.columns.clear();
  if (!config.data.spec.columns.empty()) {
    matching.candidate_specs.insert(matching.candidate_specs.end(), specs.begin(), specs.end());
  }
  return matching;
}

absl::StatusOr<size_t> ChooseCandidateSpec(const Matching& matching) {
  ListingNotes notes;  // Pinning the files heeds them.
  SHOAL_ASSIGN_OR_RETURN(const std::vector<std::string> files,
                         ListDataFiles(matching.candidates.data.eval, &notes));
  absl::Status first_failure;
  std::vector<std::string> columns;
  for (size_t i = 0; i < matching.candidate_specs.size(); ++i) {
    const DataSpec spec = WithoutTwins(matching.candidate_specs[i]);
    const absl::Status opened = OpenFileCursor(spec, files.front()).status();
    if (opened.ok()) return i;
    first_failure.Update(opened);
    AppendIfNew(spec.kept.front(), columns);
  }
  if (!matching.is_next_item || !absl::IsInvalidArgument(first_failure)) return first_failure;
  return BadInput(first_failure.message(), "; a candidate is one item, in a column named ",
                  absl::StrJoin(columns, " or "));
}

}  // namespace shoal
