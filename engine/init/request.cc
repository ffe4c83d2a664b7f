#include "engine/init/request.h"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>
#include <utility>

#include "engine/config/limits.h"
#include "engine/init/columns/name_hints.h"
#include "engine/init/scan/column_listing.h"
#include "io/batches/batch_reader.h"
#include "io/characters.h"
#include "io/dataset/repeated_files.h"
#include "io/formats/cells/cell_splitter.h"
#include "io/formats/cells/column_names.h"
#include "kernels/dense/layer_kinds.h"

namespace shoal {
namespace {

// One column's name, unless it has a comma and reads as a line of CSV.
std::vector<std::string> SplitLabelList(const std::string& list) {
  CellSplitter splitter;
  if (list.find(',') == std::string::npos || !splitter.Split(list, {}).ok()) return {list};
  return {splitter.cells().begin(), splitter.cells().end()};
}

// Every name that a label may have in the header, with the likeliest first.
std::vector<LabelColumn> PossibleLabels(const InitRequest& request) {
  std::vector<LabelColumn> labels;
  for (const std::string& list : request.labels) {
    std::vector<std::string> names = SplitLabelList(list);
    names.push_back(list);
    std::erase(names, "");
    for (const std::string& name : names) {
      for (const std::string_view suffix : kTypeSuffixes) labels.push_back({Cat(name, suffix)});
    }
  }
  return labels;
}

// Finds the columns that flags name. A flag may leave out the type at the end of a name.
class ColumnFinder {
 public:
  ColumnFinder(std::span<const SourceColumn> columns, std::string file) : file_(std::move(file)) {
    for (const SourceColumn& column : columns) {
      names_.push_back(column.info.name);
      untyped_.emplace_back(WithoutType(column.info.name));
    }
  }

  bool Has(const std::string& name) const {
    return HasColumn(name, names_) || HasColumn(name, untyped_);
  }

  absl::StatusOr<int> Find(const char* flag, const std::string& name) const {
    const bool is_typed = HasColumn(name, names_) || TypeInName(name) != DeclaredType::kNone;
    const absl::StatusOr<int> place = LocateColumn(name, is_typed ? names_ : untyped_);
    if (place.ok()) return place;
    return WithContext(place.status(), Cat(file_, ": ", flag));
  }

 private:
  std::string file_;
  std::vector<std::string> names_;
  std::vector<std::string> untyped_;
};

absl::StatusOr<std::vector<int>> FindLabels(const InitRequest& request,
                                            const ColumnFinder& finder) {
  std::vector<int> places;
  for (const std::string& list : request.labels) {
    for (const std::string& name : finder.Has(list) ? std::vector{list} : SplitLabelList(list)) {
      if (name.empty()) return BadInput("--label '", list, "': an item is empty");
      SHOAL_ASSIGN_OR_RETURN(const int place, finder.Find("--label", name));
      if (std::ranges::count(places, place) > 0) {
        return BadInput("--label: ", Excerpt(name), " is given twice");
      }
      places.push_back(place);
    }
  }
  if (std::ssize(places) > kMaxTasks) {
    return BadInput("--label: a model has at most ", kMaxTasks, " tasks");
  }
  if (places.size() == 1 && request.rule.at_least && !request.rule.positive.empty()) {
    return BadInput("--at-least excludes --positive, unless they are for different labels");
  }
  return places;
}

// Notes in `all` which lists name each column, and in `source` the columns that have a role.
absl::Status FindWishes(const InitRequest& request, const ColumnFinder& finder,
                        std::span<const int> labels, std::span<SourceColumn> all,
                        DataSource& source) {
  const auto find = [&](const char* flag, const std::string& name) -> absl::StatusOr<int> {
    SHOAL_ASSIGN_OR_RETURN(const int place, finder.Find(flag, name));
    if (std::ranges::count(labels, place) > 0) {
      return BadInput(flag, ": ", Excerpt(name), " is a label, and can be nothing else");
    }
    if (all[place].info.type == ColumnType::kUnreadable && std::string_view(flag) != "--drop") {
      return BadInput(flag, ": column ", Excerpt(name), " has a type that Shoal cannot read");
    }
    return place;
  };
  for (const auto& [flag, names, wished] :
       {std::tuple("--drop", &request.drop, &ColumnWish::drop),
        std::tuple("--ids", &request.ids, &ColumnWish::ids),
        std::tuple("--numeric", &request.numeric, &ColumnWish::numeric),
        std::tuple("--use", &request.use, &ColumnWish::use)}) {
    for (const std::string& name : *names) {
      SHOAL_ASSIGN_OR_RETURN(const int place, find(flag, name));
      ColumnWish& wish = all[place].wish;
      wish.*wished = true;
      if (wish.drop && wish.keeps()) {
        return BadInput("column ", Excerpt(name), " is named in both --drop and ", flag);
      }
    }
  }
  for (const auto& [flag, name, spelt] :
       {std::tuple("--time", &request.time, &source.time),
        std::tuple("--group", &request.group, &source.group),
        std::tuple("--weight", &request.weight, &source.spec.weight)}) {
    if (name->empty() || (*name == "none" && !finder.Has(*name))) continue;
    SHOAL_ASSIGN_OR_RETURN(const int place, find(flag, *name));
    *spelt = all[place].info.name;
  }
  return absl::OkStatus();
}

// `is_named` if a flag asks for the column.
std::string WhyUnusable(const ColumnInfo& column, int namesakes, bool is_named) {
  if (column.name.empty()) return "has no name, like pandas' index";
  if (!is_named &&
      (column.name.starts_with("Unnamed: ") || column.name.starts_with("__index_level_"))) {
    return "pandas' index";
  }
  if (namesakes > 1) return "several columns have this name; rename them to use them";
  if (column.type == ColumnType::kUnreadable) return "has a type that Shoal cannot read";
  return "";
}

}  // namespace

DataSpec SpecOfCells(const DataSource& source) {
  DataSpec spec = source.spec;
  spec.labelled = false;
  spec.skip_bad_rows = true;
  spec.kept.clear();
  for (LabelColumn& label : spec.labels) {
    label.rule = {};
    spec.kept.push_back(label.column);
  }
  for (const SourceColumn& column : source.columns) {
    if (!column.unusable.empty()) continue;
    spec.kept.push_back(column.info.name);
    spec.kept_optional |= column.lacking_files > 0;
  }
  return spec;
}

absl::StatusOr<DataSource> FindColumns(const InitRequest& request) {
  DataSource source = {.spec = request.spec};
  ListingNotes notes;
  SHOAL_ASSIGN_OR_RETURN(source.files, ListDataFiles(request.data, &notes));
  SHOAL_RETURN_IF_ERROR(notes.refusal);
  source.warnings = notes.Warnings();
  source.spec.labels = PossibleLabels(request);
  SHOAL_ASSIGN_OR_RETURN(std::vector<SourceColumn> all, ListAllColumns(source));

  const ColumnFinder finder(all, source.files.front());
  SHOAL_ASSIGN_OR_RETURN(const std::vector<int> labels, FindLabels(request, finder));
  const bool are_tasks = labels.size() > 1;
  source.spec.labels.clear();
  for (const int label : labels) {
    source.spec.labels.push_back({.column = all[label].info.name,
                                  .rule = are_tasks ? LabelRule{} : request.rule,
                                  .may_be_missing = are_tasks});
    source.label_is_list.push_back(all[label].info.is_list);
  }
  SHOAL_RETURN_IF_ERROR(FindWishes(request, finder, labels, all, source));

  // For a file without a header, the request names all its columns, and leaves out no partition.
  std::vector<bool> chosen(all.size(),
                           request.spec.columns.empty() || !source.spec.columns.empty());
  for (const std::string& name : request.spec.columns) {
    SHOAL_ASSIGN_OR_RETURN(const int place, finder.Find("--columns", name));
    chosen[place] = true;
  }
  for (const int label : labels) chosen[label] = false;
  std::map<std::string, int> namesakes;
  for (const SourceColumn& column : all) ++namesakes[column.info.name];
  for (size_t i = 0; i < all.size(); ++i) {
    SourceColumn& column = all[i];
    const std::string& name = column.info.name;
    const bool has_role = !name.empty() && (name == source.time || name == source.group ||
                                            name == source.spec.weight);
    const bool is_named = has_role || column.wish.keeps();
    if (!chosen[i] && !is_named) continue;
    column.wish.drop |= !chosen[i] && !column.wish.keeps();
    column.unusable = WhyUnusable(column.info, namesakes[name], is_named);
    source.columns.push_back(std::move(column));
  }
  if (source.columns.empty()) {
    return BadInput(source.files.front(), ": there is no column beside the label");
  }
  if (std::ssize(source.columns) > kMaxFeatures) {
    return BadInput(source.files.front(), ": ", source.columns.size(),
                    " columns are more than the ", kMaxFeatures,
                    " features that a model may have; choose some with --columns");
  }
  SHOAL_RETURN_IF_ERROR(CheckRepeatedFiles(SpecOfCells(source), {source.files, request.data}, {},
                                           /*has_holdout=*/request.eval.empty())
                            .status());
  return source;
}

}  // namespace shoal
