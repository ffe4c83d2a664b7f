// What `shoal init` is told, and the files and columns that it finds from that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/formats/data_file.h"

namespace shoal {

struct InitRequest {
  std::vector<std::string> data;  // Files, folders or globs.
  std::vector<std::string> eval;  // The data to evaluate on, in place of a holdout.
  // Each names a column. One that names none, and has a comma, is a list as a line of CSV.
  std::vector<std::string> labels;
  LabelRule rule;  // For the labels that need one.
  // How to read the files. Its `columns` are those to use, or the names of all if the files have no
  // header.
  DataSpec spec;
  std::string time;  // These three name a column, or are empty, or `none` against a guess.
  std::string group;
  std::string weight;
  // The columns of these four lists are not guessed at.
  std::vector<std::string> ids;
  std::vector<std::string> numeric;
  std::vector<std::string> drop;
  std::vector<std::string> use;
  bool no_attention = false;         // Then a history is a bag like any other.
  std::optional<int64_t> scan_rows;  // By default, as many as take some seconds.
};

// Which of the request's lists name a column.
struct ColumnWish {
  bool keeps() const { return ids || numeric || use; }

  bool ids = false;
  bool numeric = false;
  bool drop = false;
  bool use = false;
};

struct SourceColumn {
  ColumnInfo info;
  ColumnWish wish;
  std::string unusable;  // Why no config can read it; empty if one can.
  bool is_partition = false;
  int64_t lacking_files = 0;
  std::string first_lacking;
};

struct DataSource {
  std::vector<std::string> files;
  DataSpec spec;          // How to read them: all but the features.
  std::string delimiter;  // The first text file's delimiter, whether given or detected.
  std::string time;       // The request's, as the files spell them. Both are among `columns`.
  std::string group;
  std::vector<bool> label_is_list;
  std::vector<SourceColumn> columns;  // Without the labels.
  std::vector<std::string> warnings;
};

absl::StatusOr<DataSource> FindColumns(const InitRequest& request);

// Reads nothing but the cells as they are written: the labels, then the usable columns.
DataSpec SpecOfCells(const DataSource& source);

}  // namespace shoal
