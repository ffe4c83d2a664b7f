#include "io/formats/json/json_layout.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "io/formats/blocks/block_decoder.h"
#include "io/formats/json/json_line.h"
#include "io/formats/spec_views.h"
#include "io/formats/text/row_splitter.h"

namespace shoal {
namespace {

// Whether the first characters of `text` but for white space are these.
bool OpensWith(std::string_view text, std::string_view characters) {
  for (const char c : characters) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with(c)) return false;
    text.remove_prefix(1);
  }
  return true;
}

TextLayout LayoutOfLines(const std::string& path) {
  return {.path = path, .syntax = {.quoted = false, .keeps_empty_cells = true}};
}

absl::Status NotLines(const std::string& path, std::string_view what, std::string_view filter) {
  return BadInput(path, ": this is ", what,
                  ", and Shoal reads JSON Lines, with one object on each ", "line; `jq -c '",
                  filter, "'` writes them");
}

// An optional column may first occur after the head, so it is looked for in every line.
void AddOptionalColumns(const DataSpec& spec, const std::string& path,
                        std::vector<std::string>& names) {
  std::set<std::string> known;
  for (const std::string& name : names) known.insert(FoldName(name));
  for (const Partition& partition : PartitionsOf(path)) known.insert(FoldName(partition.column));
  const auto add = [&](const std::string& name, bool optional) {
    if (optional && !name.empty() && known.insert(FoldName(name)).second) names.push_back(name);
  };
  for (const NumericColumn& numeric : spec.numeric) add(numeric.column, numeric.optional);
  for (const IdColumn& feature : spec.features) {
    add(feature.column, feature.optional);
    add(feature.weights_column, feature.optional && !feature.has_inline_weights());
  }
  for (const std::string& name : spec.kept) add(name, MayLackKeptColumn(spec, name));
}

// Only the keys in use get a cell.
JsonPlaces PlacesOfKeys(const DataSpec& spec, const std::vector<std::string>& names,
                        const ColumnPlaces& columns) {
  JsonPlaces places;
  for (const int column : PlacesInUse(columns)) {
    places.try_emplace(names[column], JsonPlace{static_cast<int>(places.size())});
  }
  JsonPlace none;
  const auto of = [&](int column) -> JsonPlace& {
    return column == kNoColumn || columns.IsConstant(column) ? none : places[names[column]];
  };
  for (const int label : columns.labels) of(label).is_number = true;
  of(columns.weight).is_number = true;
  for (size_t i = 0; i < spec.numeric.size(); ++i) {
    of(columns.numeric[i]).is_number |= spec.numeric[i].width == 0;
  }
  for (size_t i = 0; i < spec.features.size(); ++i) {
    const std::string& separator = spec.features[i].separator;
    if (separator.empty()) continue;
    of(columns.ids[i]).separator = of(columns.id_weights[i]).separator = separator;
  }
  return places;
}

}  // namespace

bool IsJsonText(const DataSpec& spec, std::string_view path, std::string_view head) {
  if (OpensWith(head, "{\"")) return true;
  if (spec.format == DataFormat::kJsonl && !spec.any_format) return true;
  if (spec.format != DataFormat::kAuto && !spec.any_format) return false;
  const std::string lower = absl::AsciiStrToLower(ToAbsl(path));
  const absl::string_view name = absl::StripSuffix(absl::StripSuffix(lower, ".gz"), ".zst");
  if (absl::EndsWith(name, ".jsonl") || absl::EndsWith(name, ".ndjson")) return true;
  if (absl::EndsWith(name, ".json")) return OpensWith(head, "{") || OpensWith(head, "[");
  return spec.columns.empty() && OpensWith(head, "[{\"");
}

absl::StatusOr<std::vector<ColumnInfo>> ListJsonColumns(const std::string& path,
                                                        std::string_view head,
                                                        bool head_ends_file) {
  if (OpensWith(head, "[{")) return NotLines(path, "one JSON array", ".[]");
  JsonPlaces places;
  std::vector<JsonKey> keys;
  absl::Status first_failure;
  bool has_good_line = false;
  RowSplitter lines(head, head_ends_file, LayoutOfLines(path).syntax);
  while (const std::optional<TextRow> line = lines.Next()) {
    if (keys.empty() && absl::StripAsciiWhitespace(ToAbsl(line->text)) == "{") {
      return NotLines(path, "JSON with an object over several lines", ".");
    }
    const absl::Status status = ListJsonKeys(line->text, places, keys);
    has_good_line |= status.ok();
    if (!status.ok()) first_failure.Update(WithContext(status, Cat(path, ", line ", line->line)));
  }
  if (!has_good_line) SHOAL_RETURN_IF_ERROR(first_failure);

  std::vector<ColumnInfo> columns;
  for (JsonKey& key : keys) {
    if (key.has_objects && !key.has_values) continue;  // Its members are the columns.
    const bool is_readable = !key.has_objects && key.list_depth <= 1;
    columns.push_back({std::move(key.name),
                       is_readable ? ColumnType::kOther : ColumnType::kUnreadable,
                       key.list_depth > 0});
  }
  return columns;
}

absl::StatusOr<TextLayout> DetectJsonLayout(const DataSpec& spec, const std::string& path,
                                            std::string_view head, bool head_ends_file) {
  if (spec.format != DataFormat::kAuto && spec.format != DataFormat::kJsonl && !spec.any_format) {
    return BadInput(path, ": this is JSON; set data.format to auto");
  }
  SHOAL_ASSIGN_OR_RETURN(const std::vector<ColumnInfo> columns,
                         ListJsonColumns(path, head, head_ends_file));
  TextLayout layout = LayoutOfLines(path);
  if (!RowSplitter(head, head_ends_file, layout.syntax).Next()) {
    if (head_ends_file) return layout;
    return BadInput(path, ": no row near the start of the file");
  }
  std::vector<std::string> names;
  for (const ColumnInfo& column : columns) names.push_back(column.name);
  AddOptionalColumns(spec, path, names);
  const WantedColumns wanted(spec, path);
  const absl::StatusOr<ColumnPlaces> among_all = wanted.Locate(names);
  if (!among_all.ok()) {
    return BadInput(path, ": ", among_all.status().message(),
                    " (a feature whose key the first lines lack needs `optional: true`)");
  }

  JsonPlaces places = PlacesOfKeys(spec, names, *among_all);
  layout.names.resize(places.size());
  for (const auto& [name, place] : places) layout.names[place.cell] = name;
  SHOAL_ASSIGN_OR_RETURN(layout.places, wanted.Locate(layout.names));
  layout.json = std::make_shared<const JsonPlaces>(std::move(places));
  return layout;
}

}  // namespace shoal
