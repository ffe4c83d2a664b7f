#include "engine/init/scan/scan.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/init/columns/name_hints.h"
#include "engine/init/scan/sample_reader.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/formats/cells/cell_splitter.h"
#include "io/formats/fixed/torchrec_day.h"
#include "kernels/runtime/host/cpu_threads.h"

namespace shoal {
namespace {

constexpr int64_t kSampledValuesInAll = 1 << 21;

// An exception, as for want of memory, must not leave an OpenMP region.
void ForEachOnThreads(size_t count, absl::FunctionRef<void(size_t)> work) {
  std::vector<std::exception_ptr> thrown(count);
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < count; ++i) {
    try {
      work(i);
    } catch (...) {
      thrown[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& exception : thrown) {
    if (exception != nullptr) std::rethrow_exception(exception);
  }
}

// Training takes a stored list of one value for that value, which the list's text would not be.
std::string_view UnwrapSingleNumber(std::string_view list) {
  const bool is_single = list.find_first_of(",\"") == std::string_view::npos;
  return is_single ? WithoutBrackets(list) : list;
}

CellForm FormOfCells(const SourceColumn& column) {
  if (column.wish.numeric) return CellForm::kNumbers;
  const DeclaredType type = TypeInName(column.info.name);
  if (type == DeclaredType::kTokenSeq && !column.info.is_list) return CellForm::kSpacedIds;
  if (type == DeclaredType::kToken) return CellForm::kOneId;
  if (column.wish.ids) return CellForm::kIds;
  const bool is_float = type == DeclaredType::kFloat || type == DeclaredType::kFloatSeq;
  return is_float ? CellForm::kNumbers : CellForm::kAny;
}

// The trimmed cells of a chunk's good rows, column by column.
struct CellChunk {
  std::string_view Cell(size_t column, size_t row) const {
    const size_t at = column * rows + row;
    return {text.data() + starts[at], starts[at + 1] - starts[at]};
  }

  absl::Status failure;
  size_t rows = 0;
  std::string text;
  std::vector<size_t> starts;
  std::vector<BadRow> bad_rows;
  int64_t written_bytes = 0;       // The bytes of all rows as written.
  std::vector<LabelValue> labels;  // [row][label]
};

CellChunk DecodeCells(const DataSpec& spec, const RecordChunk& records) {
  Samples samples;
  samples.Reset(spec);
  const size_t width = spec.kept.size();
  samples.kept.reserve(records.records.size() * width);
  CellChunk chunk = {records.decoder->Decode(records.records, /*is_last=*/true, samples)};
  if (!chunk.failure.ok()) return chunk;
  for (const std::string& cell : samples.kept) chunk.written_bytes += std::ssize(cell) + 1;
  std::vector<bool> is_bad(samples.kept.size() / width);
  for (const BadRow& bad : samples.bad_rows) is_bad[bad.sample] = true;
  chunk.rows = is_bad.size() - samples.bad_rows.size();
  chunk.bad_rows = std::move(samples.bad_rows);

  chunk.text.reserve(chunk.written_bytes);
  chunk.starts.reserve(chunk.rows * width + 1);
  chunk.starts.push_back(0);
  CellSplitter trimmer;
  std::vector<std::string_view> written;
  for (size_t column = 0; column < width; ++column) {
    written.clear();
    for (size_t row = 0; row < is_bad.size(); ++row) {
      if (!is_bad[row]) written.emplace_back(samples.kept[row * width + column]);
    }
    trimmer.Adopt(written);
    for (const std::string_view cell : trimmer.cells()) {
      chunk.starts.push_back(chunk.text.append(cell).size());
    }
  }
  return chunk;
}

class Scanner {
 public:
  Scanner(const DataSource& source, std::optional<int64_t> most_rows)
      : source_(source),
        spec_(SpecOfCells(source)),
        mark_(source.delimiter == ";" ? DecimalMark::kPointOrComma : DecimalMark::kPoint),
        reader_(spec_, NameEachDayOnce(source.files), most_rows) {
    for (const LabelColumn& label : source.spec.labels) scan_.labels.emplace_back(label);
    scan_.independent_of.resize(scan_.labels.size());
    const int64_t sample_size = std::clamp<int64_t>(
        kSampledValuesInAll / std::ssize(source.columns) / std::ssize(scan_.labels), 256, 16384);
    for (const SourceColumn& column : source.columns) {
      if (column.unusable.empty()) scanned_.push_back(scan_.columns.size());
      scan_.columns.emplace_back(sample_size, FormOfCells(column));
    }
  }

  // Threads share out a round's chunks to decode them, and then its columns to profile them, while
  // one of them finds the records of the next round.
  absl::StatusOr<DataScan> Scan() && {
    std::vector<RecordChunk> round;
    absl::Status failure = reader_.Read(round);
    while (!round.empty()) {
      std::vector<CellChunk> chunks(round.size());
      ForEachOnThreads(round.size(), [&](size_t i) { chunks[i] = DecodeCells(spec_, round[i]); });
      for (CellChunk& chunk : chunks) SHOAL_RETURN_IF_ERROR(CountRowsAndLabels(chunk));
      SHOAL_RETURN_IF_ERROR(failure);
      ForEachOnThreads(1 + scanned_.size(), [&](size_t i) {
        if (i > 0) return ProfileColumn(i - 1, chunks);
        round.clear();
        failure = reader_.Read(round);
      });
    }
    SHOAL_RETURN_IF_ERROR(failure);
    ForEachOnThreads(scan_.columns.size(), [&](size_t i) { scan_.columns[i].Settle(mark_); });
    scan_.whole = reader_.whole();
    const double share = scan_.whole ? 1 : std::max(reader_.share_read(), 1e-9);
    scan_.total_rows = std::llround(static_cast<double>(scan_.rows) / share);
    return std::move(scan_);
  }

 private:
  absl::Status CountRowsAndLabels(CellChunk& chunk) {
    SHOAL_RETURN_IF_ERROR(chunk.failure);
    if (scan_.bad_rows == 0 && !chunk.bad_rows.empty()) {
      scan_.first_bad_row = chunk.bad_rows.front().cause;
      if (!source_.spec.skip_bad_rows) {
        return BadInput(scan_.first_bad_row.message(), "; correct it, or add --skip-bad-rows");
      }
    }
    scan_.bad_rows += std::ssize(chunk.bad_rows);
    scan_.rows += static_cast<int64_t>(chunk.rows + chunk.bad_rows.size());
    scan_.bytes += chunk.written_bytes;
    reader_.CountBytes(chunk.written_bytes);

    BagSplitter list("");
    chunk.labels.reserve(chunk.rows * scan_.labels.size());
    for (size_t row = 0; row < chunk.rows; ++row) {
      uint32_t zeros = 0;
      uint32_t ones = 0;
      for (size_t i = 0; i < scan_.labels.size(); ++i) {
        std::string_view cell = chunk.Cell(i, row);
        if (source_.label_is_list[i] && list.Split(cell).ok() && list.items().size() <= 1) {
          cell = list.items().empty() ? "" : list.items().front();
        }
        const LabelValue label = chunk.labels.emplace_back(scan_.labels[i].Add(cell, mark_));
        scan_.independent_of[i] |= label.positive ? ~ones : label.is_known() ? 0 : zeros;
        if (label.is_known()) (label.positive ? ones : zeros) |= 1U << i;
      }
    }
    return absl::OkStatus();
  }

  // `place` counts the columns that are scanned.
  void ProfileColumn(size_t place, std::span<const CellChunk> chunks) {
    ColumnProfile& profile = scan_.columns[scanned_[place]];
    const bool is_list = source_.columns[scanned_[place]].info.is_list;
    const size_t count = scan_.labels.size();
    for (const CellChunk& chunk : chunks) {
      for (size_t row = 0; row < chunk.rows; ++row) {
        const RowLabels labels = std::span(chunk.labels).subspan(row * count, count);
        if (std::ranges::none_of(labels, &LabelValue::is_known)) continue;
        const std::string_view cell = chunk.Cell(count + place, row);
        profile.Add(is_list ? UnwrapSingleNumber(cell) : cell, labels, mark_);
      }
    }
  }

  const DataSource& source_;
  const DataSpec spec_;
  const DecimalMark mark_;
  SampleReader reader_;
  DataScan scan_;
  std::vector<size_t> scanned_;  // Places among the source's columns.
};

}  // namespace

absl::StatusOr<DataScan> ScanData(const DataSource& source, std::optional<int64_t> most_rows) {
  const CpuThreads threads(DefaultThreads());
  SHOAL_ASSIGN_OR_RETURN(DataScan scan, Scanner(source, most_rows).Scan());
  if (scan.rows > 0) return scan;
  const std::vector<std::string> files = NameEachDayOnce(source.files);
  if (files.size() == 1) return NoRows(files);
  return BadInput(files.front(), " to ", files.back(), ": the files have no rows");
}

}  // namespace shoal
