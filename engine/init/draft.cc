#include "engine/init/draft.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "engine/init/scan.h"
#include "io/batches/batch_reader.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/characters.h"
#include "io/formats/text/row_reader.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

absl::Status NoUsableColumn(const std::vector<ColumnUse>& columns) {
  constexpr size_t kMostListed = 8;
  const auto spell = [](const ColumnUse& use) {
    return Cat(Excerpt(use.name), " (", use.reason, ")");
  };
  return BadInput("no column is left to learn from: ", ListFirst(columns, kMostListed, spell));
}

// A model needs a table, so with numbers alone the one with the fewest values gets it.
absl::Status EnsureTable(const DataScan& scan, double growth, Draft& draft) {
  std::vector<ColumnUse>& columns = draft.columns;
  if (std::ranges::any_of(columns, [](const ColumnUse& use) { return use.ids > 0; })) {
    return absl::OkStatus();
  }
  ColumnUse* fewest = nullptr;
  int64_t fewest_ids = INT64_MAX;
  for (size_t i = 0; i < columns.size(); ++i) {
    const int64_t ids = scan.columns[i].ExpectedIds(growth);
    if (columns[i].kind != ColumnKind::kNumber || columns[i].width > 0 || ids >= fewest_ids)
      continue;
    fewest = &columns[i];
    fewest_ids = ids;
  }
  if (fewest == nullptr) {
    if (std::ranges::all_of(columns, std::logical_not(), &ColumnUse::width)) {
      return NoUsableColumn(columns);
    }
    columns.push_back({.name = "no ids",
                       .kind = ColumnKind::kId,
                       .reason = "no column of the data, but a model needs a table",
                       .optional = true,
                       .ids = 1,
                       .placeholder = true});
    return absl::OkStatus();
  }
  const bool repeats = 20 * fewest_ids <= draft.rows;
  fewest->ids = repeats ? fewest_ids : 1;
  fewest->placeholder = !repeats;
  fewest->reason += "; also a table, as a model needs one";
  return absl::OkStatus();
}

void GatherFromColumns(Draft& draft) {
  for (const ColumnUse& column : draft.columns) {
    draft.spec.skip_bad_rows |= column.has_bad_cells;
    if (!column.warning.empty()) {
      draft.warnings.push_back(Cat("column ", Excerpt(column.name), " ", column.warning));
    }
  }
}

absl::StatusOr<Draft> DraftFromScan(DataSource source, const DataScan& scan) {
  Draft draft = {.files = std::move(source.files),
                 .spec = std::move(source.spec),
                 .scanned_rows = scan.rows,
                 .rows = scan.total_rows,
                 .sampled = !scan.whole,
                 .warnings = std::move(source.warnings)};
  SHOAL_ASSIGN_OR_RETURN(draft.labels.emplace_back(), scan.label.Choose(scan.whole));
  draft.spec.labels[0].rule = draft.labels.front().rule;
  if (scan.bad_rows > 0) {
    draft.warnings.push_back(Cat("skipped ", Counted(scan.bad_rows, "bad row"), ", first ",
                                 scan.first_bad_row.message()));
  }
  if (const int64_t rows = scan.label.unlabelled_rows(); rows > 0) {
    const bool skipped = draft.labels.front().rule.positive.empty();
    draft.spec.skip_bad_rows |= skipped;
    draft.warnings.push_back(
        Cat("the label is missing in ", Counted(rows, "row"),
            skipped ? "; data.bad_rows skips them" : ", where it counts as 0"));
  }

  const double growth = static_cast<double>(draft.rows) / static_cast<double>(scan.rows);
  draft.columns = DecideUses(source.columns, scan.columns, draft.spec.format, growth);
  SHOAL_RETURN_IF_ERROR(EnsureTable(scan, growth, draft));
  GatherFromColumns(draft);
  ChooseRecipe(static_cast<double>(scan.bytes) / static_cast<double>(scan.rows), draft);

  constexpr double kFewToJudge = 20;
  const double share = draft.labels.front().positive_share;
  const double rarer = std::min(share, 1 - share) * static_cast<double>(draft.rows);
  if (rarer > 0 && rarer * draft.recipe.holdout < kFewToJudge) {
    draft.warnings.push_back(Cat("only ", Counted(std::llround(rarer), "row"),
                                 " of the rarer class; the holdout's AUC will say little"));
  }
  return draft;
}

// Every file must have the columns, and a handful of rows may need a larger holdout to get one.
absl::Status CheckFilesAndHoldout(Draft& draft) {
  DataSpec spec = draft.spec;
  for (const ColumnUse& column : draft.columns) {
    const bool optional = column.optional;
    const NumericColumn numeric = {
        .column = column.name, .width = column.width, .optional = optional};
    if (column.kind == ColumnKind::kNumber) {
      for (int i = 0; i < std::max(1, column.width); ++i) {
        spec.numeric.emplace_back(numeric).element = i;
      }
    }
    if (column.ids > 0) {
      spec.features.push_back({.column = column.name, .rows = 1, .optional = optional});
    }
  }
  SHOAL_ASSIGN_OR_RETURN(const LanePlan plan, PlanLanes(spec, draft.files, {}));
  constexpr int64_t kSurelyEnoughRows = 1000;
  if (draft.rows >= kSurelyEnoughRows) return absl::OkStatus();
  for (const double share : {draft.recipe.holdout, 0.3, 0.5}) {
    draft.recipe.holdout = share;
    if (CheckHoldout(spec, draft.files, plan, {share}).ok()) return absl::OkStatus();
  }
  return BadInput(draft.files.front(), ": ", Counted(draft.rows, "row"),
                  " are too few to train on some and evaluate on others");
}

// Most rows have quotes if the file's writer quotes all text.
bool QuotesMostRows(const DataSource& source) {
  const absl::StatusOr<RowReader> rows =
      RowReader::Open(source.files.front(), source.spec.encoding);
  return rows.ok() && std::ranges::count(rows->head(), '"') > 2 + CountLineBreaks(rows->head());
}

// Whether the first file has a \" that cannot be a cell's last character and its closing quote.
bool HasEscapedQuote(const DataSource& source) {
  if (source.delimiter.empty()) return false;
  const absl::StatusOr<RowReader> rows =
      RowReader::Open(source.files.front(), source.spec.encoding);
  const std::string_view head = rows.ok() ? rows->head() : "";
  const std::string after_cell = Cat("\" \r\n", source.delimiter);
  for (size_t at = 0; (at = head.find("\\\"", at)) < head.size() - 2 && !head.empty(); at += 2) {
    if (after_cell.find(head[at + 2]) == std::string::npos) return true;
  }
  return false;
}

// Where backslashes seem to be escapes and the data reads no worse so, `source` is changed to that.
absl::StatusOr<DataScan> ScanWithOrWithoutEscapes(DataSource& source,
                                                  std::optional<int64_t> most_rows) {
  absl::StatusOr<DataScan> scan = ScanData(source, most_rows);
  const absl::Status failure = scan.ok() ? scan->first_bad_row : scan.status();
  if (!absl::StrContains(failure.message(), kEscapeAdvice) && !HasEscapedQuote(source)) return scan;
  source.spec.escaped = true;
  absl::StatusOr<DataScan> escaped = ScanData(source, most_rows);
  source.spec.escaped = escaped.ok() && (!scan.ok() || escaped->bad_rows <= scan->bad_rows);
  return std::move(source.spec.escaped ? escaped : scan);
}

// Many writers of tab-separated text quote nothing. If a quote is at fault and the data reads well
// without, `source` is changed to that, and `stray_quote` says why.
absl::StatusOr<DataScan> ScanWithOrWithoutQuotes(DataSource& source,
                                                 std::optional<int64_t> most_rows,
                                                 absl::Status& stray_quote) {
  absl::StatusOr<DataScan> scan = ScanWithOrWithoutEscapes(source, most_rows);
  if (!absl::StrContains(scan.status().message(), kQuoteAdvice) || QuotesMostRows(source)) {
    return scan;
  }
  source.spec.quoted = false;
  absl::StatusOr<DataScan> unquoted = ScanData(source, most_rows);
  const absl::Status failure = unquoted.ok() ? unquoted->first_bad_row : unquoted.status();
  // Where bad rows are skipped, many of them show that cells do need their quotes.
  if (!unquoted.ok() || 100 * unquoted->bad_rows > unquoted->rows) {
    return BadInput(scan.status().message(), ". That was tried, and gives: ", failure.message());
  }
  stray_quote = scan.status();
  return unquoted;
}

}  // namespace

absl::StatusOr<Draft> DraftConfig(const InitRequest& request) {
  SHOAL_ASSIGN_OR_RETURN(DataSource source, FindColumns(request));
  absl::Status stray_quote;
  SHOAL_ASSIGN_OR_RETURN(const DataScan scan,
                         ScanWithOrWithoutQuotes(source, request.scan_rows, stray_quote));
  absl::StatusOr<Draft> draft = DraftFromScan(std::move(source), scan);
  if (!draft.ok()) return WithContext(draft.status(), request.data.front());
  draft->data = request.data;
  if (!stray_quote.ok()) {
    const absl::string_view cause = stray_quote.message();
    draft->warnings.push_back(Cat("data.quote is none, since with quotes: ",
                                  cause.substr(0, cause.find(Cat("; ", kQuoteAdvice)))));
  }
  SHOAL_RETURN_IF_ERROR(CheckFilesAndHoldout(*draft));
  return draft;
}

std::string DescribeRows(const Draft& draft) {
  const std::string rows =
      draft.sampled ? Cat("about ", draft.rows, " rows, judged by a sample of ", draft.scanned_rows)
                    : Counted(draft.rows, "row");
  return absl::StrFormat("%s, %.3g%% positive", rows, 100 * draft.labels.front().positive_share);
}

std::string DescribeTable(const ColumnUse& column) {
  if (column.placeholder) return "one row for all values";
  return absl::StrFormat("%s, %.1f%% expected to share a row", Counted(column.ids, "id"),
                         100 * CollidingShare(column));
}

double CollidingShare(const ColumnUse& column) {
  return 1 - std::pow(1 - 1 / static_cast<double>(column.table_rows), column.ids - 1);
}

}  // namespace shoal
