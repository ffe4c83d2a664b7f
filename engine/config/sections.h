// The sections of a config. Each binds the members of its argument, and while it is read may rely
// on the sections declared before it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "engine/config/key.h"

namespace shoal {

// Makes config.model.graph and the tables of wide parts, or refuses through the document's `root` a
// model whose parts do not fit together. The document has been read without an error.
void BuildModelGraph(const YamlValue& root, Config& config);

// Appends the nodes of the short form, and returns the last one's output.
absl::StatusOr<ValueId> AddShortForm(const YamlValue& root, const Config& config,
                                     ModelGraph& graph);

// Paths in a config start at its folder, or for --set at the working folder; ~/ is the home folder.
std::string ReadPath(const YamlValue& value);
// A path that may be a glob. Only what the user wrote can act as one, never the folder before it.
std::string ReadPathPattern(const YamlValue& value);

namespace schema {

Field DataSection(Config& config);
Field NumericList(DataConfig& data);
Field OptimizerSection(Config& config);
Field TableDefaultsSection(Config& config);
Field TablesSection(Config& config);
Field ModelSection(Config& config);
Field TasksSection(Config& config);
Field TrainSection(Config& config);
Field CheckpointSection(CheckpointConfig& checkpoint);
Field ClusterSection(ClusterConfig& cluster);
Field TuningSection(TuningSettings& tuning);
Field MetricsSection(MetricsConfig& metrics);

// The keys of `optimizer.sparse`, and of a table's own optimizer.
Field SparseOptimizerSection(Optimizer& optimizer);

// The keys of data.label, and of a task's label.
Field LabelSection(LabelColumn& label);

inline std::string LabelIsFeature(const std::string& label) {
  return Cat("the label ", label, " cannot also be a feature");
}

std::vector<int> ReadWidths(const YamlValue& list);
// Takes one name or a list of them.
std::vector<std::string> ReadNames(const YamlValue& value);
// Refuses a name that a block or a task cannot have.
void CheckPartName(const YamlValue& entry);

// Marks a key that synthetic data has no use for.
WhyUnread OnlyForFiles(const DataSpec& spec);

// Takes one token or a list of them, and trims them as cells are trimmed.
std::vector<std::string> ReadTokens(const YamlValue& value);

// A size such as 80GB.
int64_t ReadByteSize(const YamlValue& value);

}  // namespace schema
}  // namespace shoal
