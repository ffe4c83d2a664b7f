#include "engine/init/request.h"

#include <map>

#include "engine/config/limits.h"
#include "io/batches/batch_reader.h"
#include "io/dataset/repeated_files.h"
#include "io/formats/columnar/columnar_file.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/formats/text/row_reader.h"
#include "io/formats/text/text_columns.h"

namespace shoal {
namespace {

// Empty files among others are passed over, as in training.
absl::StatusOr<std::vector<ColumnInfo>> ListColumnsOfText(DataSource& source) {
  for (const std::string& path : source.files) {
    SHOAL_ASSIGN_OR_RETURN(const RowReader rows, RowReader::Open(path, source.spec.encoding));
    SHOAL_ASSIGN_OR_RETURN(const TextColumns text,
                           ListTextColumns(source.spec, path, rows.head(), rows.head_ends_file()));
    if (text.names.empty()) continue;
    source.delimiter = text.delimiter;
    if (text.has_header) source.spec.columns.clear();
    if (!text.has_header && source.spec.columns.empty()) source.spec.format = DataFormat::kCriteo;
    std::vector<ColumnInfo> columns;
    columns.reserve(text.names.size());
    for (const std::string& name : text.names) columns.push_back({name});
    return columns;
  }
  return BadInput(source.files.front(), ": the file has no rows");
}

absl::StatusOr<std::vector<ColumnInfo>> ListAllColumns(DataSource& source) {
  const std::string& first = source.files.front();
  SHOAL_ASSIGN_OR_RETURN(source.spec.format, DetectFormat(source.spec, first));
  if (source.spec.format == DataFormat::kAuto) return ListColumnsOfText(source);
  if (source.spec.format == DataFormat::kShoal) {
    return BadInput(first, ": shoal convert wrote this, and with it a config; train the ",
                    "config.yaml in its folder");
  }
  if (!source.spec.delimiter.empty()) return BadInput(first, ": --delimiter is only for text");
  if (!source.spec.encoding.empty()) return BadInput(first, ": --encoding is only for text");
  source.spec.columns.clear();
  if (IsColumnarFormat(source.spec.format)) return ListColumnarColumns(source.spec.format, first);
  SHOAL_ASSIGN_OR_RETURN(const FixedLayout day, DayLayout(source.spec, first));
  return day.Columns();
}

std::string WhyUnusable(const ColumnInfo& column, int namesakes) {
  if (column.name.empty()) return "has no name, like pandas' index";
  if (column.name.starts_with("Unnamed: ") || column.name.starts_with("__index_level_")) {
    return "pandas' index";
  }
  if (namesakes > 1) return "several columns have this name; rename them to use them";
  if (column.type == ColumnType::kUnreadable) return "has a type that Shoal cannot read";
  if (column.type == ColumnType::kTime) return "timestamps, which never come again";
  return "";
}

}  // namespace

DataSpec SpecOfCells(const DataSource& source) {
  DataSpec spec = source.spec;
  spec.labelled = false;
  spec.label_rule = {};
  spec.skip_bad_rows = true;
  spec.kept = {spec.label};
  for (const SourceColumn& column : source.columns) {
    if (column.unusable.empty()) spec.kept.push_back(column.info.name);
  }
  return spec;
}

absl::StatusOr<DataSource> FindColumns(const InitRequest& request) {
  DataSource source;
  ListingNotes notes;
  SHOAL_ASSIGN_OR_RETURN(source.files, ListDataFiles(request.data, &notes));
  SHOAL_RETURN_IF_ERROR(notes.refusal);
  source.warnings = notes.Warnings();
  source.spec.label = request.label;
  source.spec.label_rule = request.label_rule;
  source.spec.columns = request.columns;
  source.spec.encoding = request.encoding;
  source.spec.delimiter = request.delimiter;
  source.spec.skip_bad_rows = request.skip_bad_rows;
  SHOAL_ASSIGN_OR_RETURN(const std::vector<ColumnInfo> all, ListAllColumns(source));

  std::vector<std::string> names;
  std::map<std::string, int> namesakes;
  for (const ColumnInfo& column : all) ++namesakes[names.emplace_back(column.name)];
  const auto locate = [&](const std::string& name) -> absl::StatusOr<int> {
    const absl::StatusOr<int> place = LocateColumn(name, names);
    if (place.ok()) return place;
    const std::string note = PartitionNote(source.files.front());
    return BadInput(source.files.front(), ": ", place.status().message(), note.empty() ? "" : "; ",
                    note);
  };
  SHOAL_ASSIGN_OR_RETURN(const int label, locate(request.label));
  source.spec.label = names[label];

  std::vector<bool> chosen(all.size(), request.columns.empty());
  for (const std::string& name : request.columns) {
    SHOAL_ASSIGN_OR_RETURN(const int place, locate(name));
    chosen[place] = true;
  }
  chosen[label] = false;
  for (size_t i = 0; i < all.size(); ++i) {
    if (chosen[i]) source.columns.push_back({all[i], WhyUnusable(all[i], namesakes[names[i]])});
  }
  if (source.columns.empty()) {
    return BadInput(source.files.front(), ": there is no column beside the label");
  }
  if (std::ssize(source.columns) > kMaxFeatures) {
    return BadInput(source.files.front(), ": ", source.columns.size(),
                    " columns are more than the ", kMaxFeatures,
                    " features that a model may have; choose some with --columns");
  }
  // Every drafted config has a holdout.
  SHOAL_RETURN_IF_ERROR(CheckRepeatedFiles(SpecOfCells(source), {source.files, request.data}, {},
                                           /*has_holdout=*/true)
                            .status());
  return source;
}

}  // namespace shoal
