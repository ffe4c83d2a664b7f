#include "engine/init/scan/column_listing.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/columnar/columnar_file.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/formats/json/json_layout.h"
#include "io/formats/limits.h"
#include "io/formats/text/head_sample.h"
#include "io/formats/text/row_reader.h"
#include "io/formats/text/text_columns.h"
#include "io/frames/frame_address.h"
#include "io/frames/frame_file.h"

namespace shoal {
namespace {

// The runs of punctuation and control characters at the start of a file, most frequent first.
std::vector<std::string> PossibleDelimiters(std::string_view head) {
  constexpr size_t kBytesSeen = 8192;
  constexpr size_t kMostTried = 6;
  const auto may_delimit = [](char c) {
    return absl::ascii_isascii(c) && !absl::ascii_isalnum(c) &&
           std::string_view("\"\\._-\r\n").find(c) == std::string_view::npos;
  };
  head = head.substr(0, kBytesSeen);
  std::map<std::string, int> counts;
  for (auto at = head.begin(); at != head.end();) {
    const auto begin = std::find_if(at, head.end(), may_delimit);
    at = std::find_if_not(begin, head.end(), may_delimit);
    if (begin != at) ++counts[{begin, at}];
  }
  std::vector<std::string> runs;
  for (const auto& [run, count] : counts) runs.push_back(run);
  std::ranges::stable_sort(runs, std::greater(),
                           [&](const std::string& run) { return counts[run]; });
  runs.resize(std::min(runs.size(), kMostTried));
  return runs;
}

// Where the usual delimiters do not fit the rows and another does, `spec` gets that.
absl::StatusOr<TextColumns> ListWithBestDelimiter(DataSpec& spec, const std::string& path,
                                                  const RowReader& rows) {
  const auto list = [&](const DataSpec& with) {
    return ListTextColumns(with, path, rows.head(), rows.head_ends_file());
  };
  absl::StatusOr<TextColumns> best = list(spec);
  const auto fits = [](const absl::StatusOr<TextColumns>& text) {
    return text.ok() && text->fitting_rows > text->other_rows;
  };
  if (!spec.delimiter.empty() || fits(best) || IsLibsvm(rows.head())) return best;
  DataSpec trial = spec;
  for (const std::string& delimiter : PossibleDelimiters(rows.head())) {
    trial.delimiter = delimiter;
    absl::StatusOr<TextColumns> text = list(trial);
    if (!fits(text) || text->names.size() < 2) continue;
    spec.delimiter = delimiter;
    return text;
  }
  return best;
}

// None for an empty text file. The first file with rows settles how text is read.
absl::StatusOr<std::vector<ColumnInfo>> ListColumnsOfFile(const std::string& path,
                                                          DataSource& source) {
  DataSpec& spec = source.spec;
  if (IsFrame(path)) return ListFrameColumns(path);
  if (IsColumnarFormat(spec.format)) return ListColumnarColumns(spec.format, path);
  if (!IsTextFormat(spec.format)) {
    SHOAL_ASSIGN_OR_RETURN(const FixedLayout day, DayLayout(spec, path));
    return day.Columns();
  }
  SHOAL_ASSIGN_OR_RETURN(const RowReader rows, RowReader::Open(path, spec.encoding));
  if (IsJsonText(spec, path, rows.head())) {
    if (source.delimiter.empty()) spec.columns.clear();
    return ListJsonColumns(path, rows.head(), rows.head_ends_file());
  }
  const bool is_first = source.delimiter.empty();
  DataSpec later = spec;
  SHOAL_ASSIGN_OR_RETURN(const TextColumns text,
                         ListWithBestDelimiter(is_first ? spec : later, path, rows));
  if (is_first && !text.names.empty()) {
    source.delimiter = text.delimiter;
    if (text.has_header) spec.columns.clear();
    if (!text.has_header && spec.columns.empty()) spec.format = DataFormat::kCriteo;
  }
  std::vector<ColumnInfo> columns;
  columns.reserve(text.names.size());
  for (const std::string& name : text.names) columns.push_back({name});
  return columns;
}

// Adds the columns that are new in a file, and notes those that it lacks. `earlier` are the files
// with rows before it.
void MergeColumns(const std::string& path, const std::vector<ColumnInfo>& own,
                  std::span<const std::string> earlier, std::vector<SourceColumn>& all) {
  std::vector<SourceColumn> found;
  std::set<std::string> present;
  for (const ColumnInfo& column : own) {
    found.push_back({column});
    present.insert(FoldName(column.name));
  }
  for (const Partition& partition : PartitionsOf(path)) {
    if (!present.insert(FoldName(partition.column)).second) continue;
    found.push_back({.info = {partition.column}, .is_partition = true});
  }
  std::set<std::string> known;
  for (SourceColumn& column : all) {
    const std::string& folded = *known.insert(FoldName(column.info.name)).first;
    if (!present.contains(folded) && column.lacking_files++ == 0) column.first_lacking = path;
  }
  for (SourceColumn& column : found) {
    if (known.contains(FoldName(column.info.name))) continue;
    column.lacking_files = std::ssize(earlier);
    if (!earlier.empty()) column.first_lacking = earlier.front();
    all.push_back(std::move(column));
  }
}

}  // namespace

absl::StatusOr<std::vector<SourceColumn>> ListAllColumns(DataSource& source) {
  DataSpec& spec = source.spec;
  const std::string& first = source.files.front();
  SHOAL_ASSIGN_OR_RETURN(spec.format, DetectFormat(spec, first));
  if (spec.format == DataFormat::kShoal) {
    return BadInput(first, ": shoal convert wrote this, and with it a config; train the ",
                    "config.yaml in its folder");
  }
  if (spec.format != DataFormat::kAuto) {
    if (!spec.delimiter.empty()) return BadInput(first, ": --delimiter is only for text");
    if (!spec.encoding.empty()) return BadInput(first, ": --encoding is only for text");
    spec.columns.clear();
  }
  std::vector<SourceColumn> all;
  std::vector<std::string> listed;
  for (const std::string& path : NameEachDayOnce(source.files)) {
    const absl::StatusOr<std::vector<ColumnInfo>> own = ListColumnsOfFile(path, source);
    if (listed.empty()) SHOAL_RETURN_IF_ERROR(own.status());
    // The reader says what is wrong with a later file.
    if (!own.ok() || own->empty()) continue;
    MergeColumns(path, *own, listed, all);
    listed.push_back(path);
    if (std::ssize(all) > kMaxColumns) {
      return BadInput(path, ": with it, the files have more than ", kMaxColumns, " columns");
    }
  }
  if (listed.empty()) return NoRows({first});
  return all;
}

}  // namespace shoal
