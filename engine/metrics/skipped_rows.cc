#include "engine/metrics/skipped_rows.h"

namespace shoal {

void SkippedRows::Add(std::span<const BadRow> bad_rows) {
  count += std::ssize(bad_rows);
  for (const BadRow& bad : bad_rows) {
    if (causes.size() < kMostCausesShown) causes.emplace_back(bad.cause.message());
  }
}

absl::Status SkippedRows::CheckSomeAreLeft(int64_t records) const {
  if (count == 0 || count < records) return absl::OkStatus();
  return BadInput("every row is bad, so data.bad_rows: skip leaves none; the first is ",
                  causes.front());
}

void SkippedRows::ReportCauses(Reporter& reporter, size_t first) const {
  for (size_t i = first; i < causes.size(); ++i) reporter.Warn(Cat("skipped ", causes[i]));
}

void SkippedRows::Report(Reporter& reporter) const {
  ReportCauses(reporter);
  if (count > std::ssize(causes)) reporter.Warn(Cat("skipped ", count, " bad rows in all"));
}

}  // namespace shoal
