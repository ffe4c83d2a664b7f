// A config for data that nobody has described: what `shoal init` finds and chooses.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/init/columns/column_use.h"
#include "engine/init/columns/histories.h"
#include "engine/init/recipe.h"
#include "engine/init/request.h"
#include "engine/init/scan/label_profile.h"
#include "engine/init/split/split.h"

namespace shoal {

struct Draft {
  std::vector<std::string> data;  // The request's files, folders or globs.
  std::vector<std::string> files;
  std::vector<std::string> eval_files;
  DataSpec spec;  // All but the features.
  int64_t scanned_rows = 0;
  int64_t rows = 0;  // An estimate if `sampled`.
  bool sampled = false;
  std::vector<LabelChoice> labels;  // By entry of spec.labels. Several are written as `tasks`.
  std::vector<ColumnUse> columns;
  std::vector<History> histories;
  bool attends = false;  // Whether the model reads the histories with target attention.
  SplitChoice split;
  Recipe recipe;
  std::vector<std::string> warnings;
};

absl::StatusOr<Draft> DraftConfig(const InitRequest& request);

// Commented YAML, with paths for a file in `folder`; absolute ones if that is empty.
std::string DraftYaml(const Draft& draft, const std::filesystem::path& folder);

// These give texts such as "90000 rows, 43.1% positive", "a regression" and "16000 ids".
std::string DescribeRows(const Draft& draft);
std::string DescribeLabel(const Draft& draft, size_t label);
std::string DescribeTable(const ColumnUse& column);
// Says that target attention reads the history, or how to ask for that.
std::string DescribeHistory(const Draft& draft, const History& history);

}  // namespace shoal
