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
  // The label and how to read the files. Its `columns` are those to use, or the names of all if the
  // files have no header.
  DataSpec spec;
  std::optional<int64_t> scan_rows;  // By default, as many as take some seconds.
};

struct SourceColumn {
  ColumnInfo info;
  std::string unusable;  // Why no config can read it; empty if one can.
  bool is_partition = false;
  int64_t lacking_files = 0;
  std::string first_lacking;
};

struct DataSource {
  std::vector<std::string> files;
  DataSpec spec;          // How to read them: all but the features.
  std::string delimiter;  // That of the first text file, given or not.
  bool label_is_list = false;
  std::vector<SourceColumn> columns;  // Without the label.
  std::vector<std::string> warnings;
};

absl::StatusOr<DataSource> FindColumns(const InitRequest& request);

// Reads nothing but the cells as they are written: the label, then the usable columns.
DataSpec SpecOfCells(const DataSource& source);

}  // namespace shoal
