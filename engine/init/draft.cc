#include "engine/init/draft.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "engine/init/columns/evidence.h"
#include "engine/init/scan/scan.h"
#include "engine/init/tasks.h"
#include "io/characters.h"
#include "io/formats/text/row_reader.h"
#include "io/frames/frame_address.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

absl::Status NoUsableColumn(const std::vector<ColumnUse>& columns) {
  constexpr size_t kMostListed = 8;
  const auto spell = [](const ColumnUse& use) {
    return Cat(Excerpt(use.name), " (", use.reason, ")");
  };
  return BadInput("no column is left to learn from: ", ListFirst(columns, kMostListed, spell),
                  "; --use keeps one all the same");
}

// A model needs a table, so with numbers alone the one with the fewest values gets it.
absl::Status EnsureTable(const DataSource& source, const DataScan& scan, double growth,
                         Draft& draft) {
  std::vector<ColumnUse>& columns = draft.columns;
  if (std::ranges::any_of(columns, [](const ColumnUse& use) { return use.ids > 0; })) {
    return absl::OkStatus();
  }
  ColumnUse* fewest = nullptr;
  int64_t fewest_ids = INT64_MAX;
  for (size_t i = 0; i < columns.size(); ++i) {
    const int64_t ids = scan.columns[i].ExpectedIds(growth);
    const SourceColumn& column = source.columns[i];
    if (columns[i].kind != ColumnKind::kNumber || columns[i].width > 0 || ids >= fewest_ids ||
        column.wish.numeric || HoldsInexactFloats(column.info, scan.columns[i])) {
      continue;
    }
    fewest = &columns[i];
    fewest_ids = ids;
  }
  if (fewest == nullptr) {
    if (std::ranges::count(columns, ColumnKind::kNumber, &ColumnUse::kind) == 0) {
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

void GatherFromLabels(const DataScan& scan, Draft& draft) {
  for (size_t i = 0; i < draft.labels.size(); ++i) {
    LabelColumn& label = draft.spec.labels[i];
    label.rule = draft.labels[i].rule;
    label.is_number = draft.labels[i].is_number;
    if (label.is_number) {
      draft.warnings.push_back(Cat("the label ", Excerpt(label.column),
                                   " holds many different numbers, so its task is a regression"));
    }
    const int64_t rows = scan.labels[i].unlabelled_rows();
    if (rows == 0) continue;
    const std::string missing = Cat(" is missing in ", Counted(rows, "row"));
    if (label.may_be_missing) {
      draft.warnings.push_back(
          Cat("the label ", Excerpt(label.column), missing, ", which its task passes over"));
      continue;
    }
    const bool skipped = label.rule.positive.empty();
    draft.spec.skip_bad_rows |= skipped;
    draft.warnings.push_back(Cat(
        "the label", missing, skipped ? "; data.bad_rows skips them" : ", where it counts as 0"));
  }
}

absl::StatusOr<Draft> DraftFromScan(const InitRequest& request, const DataSource& source,
                                    const DataScan& scan) {
  Draft draft = {.files = source.files,
                 .spec = source.spec,
                 .scanned_rows = scan.rows,
                 .rows = scan.total_rows,
                 .sampled = !scan.whole,
                 .warnings = source.warnings};
  SHOAL_ASSIGN_OR_RETURN(draft.labels, ChooseLabels(scan));
  if (scan.bad_rows > 0) {
    draft.warnings.push_back(Cat("skipped ", Counted(scan.bad_rows, "bad row"), ", first ",
                                 scan.first_bad_row.message()));
  }
  GatherFromLabels(scan, draft);

  const double growth = static_cast<double>(draft.rows) / static_cast<double>(scan.rows);
  SHOAL_ASSIGN_OR_RETURN(draft.columns, DecideUses(source, scan.columns, draft.labels, growth));
  SHOAL_RETURN_IF_ERROR(ChooseSplit(request, source, scan, draft));
  draft.histories = FindHistories(draft.columns, scan.columns, draft.spec.group);
  draft.attends = !request.no_attention && !draft.histories.empty();
  SHOAL_RETURN_IF_ERROR(EnsureTable(source, scan, growth, draft));
  GatherFromColumns(draft);
  ChooseRecipe(static_cast<double>(scan.bytes) / static_cast<double>(scan.rows), draft);

  constexpr double kFewToJudge = 20;
  const double share = draft.labels.front().positive_share;
  const double rarer = std::min(share, 1 - share) * static_cast<double>(draft.rows);
  if (rarer > 0 && request.eval.empty() && rarer * draft.recipe.holdout < kFewToJudge) {
    draft.warnings.push_back(Cat("only ", Counted(std::llround(rarer), "row"),
                                 " of the rarer class; the holdout's AUC will say little"));
  }
  return draft;
}

// The columns that every file must have.
DataSpec SpecOfDraft(const Draft& draft) {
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
  return spec;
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
  SHOAL_ASSIGN_OR_RETURN(DataScan scan,
                         ScanWithOrWithoutQuotes(source, request.scan_rows, stray_quote));
  if (source.spec.labels.size() > 1 && request.rule.is_set()) {
    // Only a scan shows which labels need the rule, and the profiles depend on it.
    SHOAL_RETURN_IF_ERROR(ShareOutRule(request.rule, scan, source.spec.labels));
    scan = {};
    SHOAL_ASSIGN_OR_RETURN(scan, ScanData(source, request.scan_rows));
  }
  absl::StatusOr<Draft> draft = DraftFromScan(request, source, scan);
  if (!draft.ok()) return WithContext(draft.status(), request.data.front());
  draft->data = request.data;
  if (!stray_quote.ok()) {
    const absl::string_view cause = stray_quote.message();
    draft->warnings.push_back(Cat("data.quote is none, since with quotes: ",
                                  cause.substr(0, cause.find(Cat("; ", kQuoteAdvice)))));
  }
  SHOAL_RETURN_IF_ERROR(CheckSplit(request, SpecOfDraft(*draft), *draft));
  for (std::string& warning : draft->warnings) warning = WithFrameNames(warning);
  return draft;
}

std::string DescribeRows(const Draft& draft) {
  const std::string rows =
      draft.sampled ? Cat("about ", draft.rows, " rows, judged by a sample of ", draft.scanned_rows)
                    : Counted(draft.rows, "row");
  return draft.labels.size() == 1 ? Cat(rows, ", ", DescribeLabel(draft, 0)) : rows;
}

std::string DescribeLabel(const Draft& draft, size_t label) {
  const LabelChoice& choice = draft.labels[label];
  if (choice.is_number) return "a regression";
  return Cat(absl::StrFormat("%.3g%% positive", 100 * choice.positive_share),
             choice.given
                 ? Cat(", and only where ", Excerpt(draft.labels[*choice.given].task), " is")
                 : "");
}

std::string DescribeHistory(const Draft& draft, const History& history) {
  return Cat(YamlText(history.column), " holds the ids of ", YamlText(history.query),
             draft.attends ? ", so they share a table, and target_attention compares them; "
                             "--no-attention trains faster"
                           : "; without --no-attention they get one table and a "
                             "target_attention block, which may predict better");
}

std::string DescribeTable(const ColumnUse& column) {
  return column.placeholder ? "one row for all values" : Counted(column.ids, "id");
}

}  // namespace shoal
