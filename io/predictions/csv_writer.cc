#include <charconv>
#include <cmath>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "io/formats/cells/values.h"
#include "io/predictions/prediction_writer.h"

namespace shoal {
namespace {

// Spreadsheets pass over leading white space, and some take a tab or CR itself for such a start.
bool LooksLikeFormula(const std::string& cell) {
  const absl::string_view bare = absl::StripAsciiWhitespace(cell);
  if (bare.empty()) return false;
  const bool has_sign = std::string_view("=+-@").find(bare.front()) != std::string_view::npos;
  if (!has_sign && cell.front() != '\t' && cell.front() != '\r') return false;
  return !ParseNumber({bare.data(), bare.size()}, DecimalMark::kPointOrComma).ok();
}

class CsvWriter : public PredictionWriter {
 public:
  CsvWriter(std::unique_ptr<OutputFile> output, const PredictedColumns& columns, bool verbatim)
      : output_(std::move(output)),
        kept_(columns.kept.size()),
        tasks_(columns.tasks.size()),
        verbatim_(verbatim) {
    AppendCells(columns.kept);
    AppendCells(columns.tasks);
    text_.back() = '\n';
  }

  absl::Status Write(const PredictedRows& rows) override {
    for (int64_t row = 0; row < rows.count; ++row) {
      AppendCells(std::span(rows.kept).subspan(row * kept_, kept_));
      AppendNumbers(std::span(rows.predictions).subspan(row * tasks_, tasks_));
      text_.back() = '\n';
    }
    return output_->Write(std::exchange(text_, {}));
  }

  absl::Status Finish() override {
    SHOAL_RETURN_IF_ERROR(output_->Write(text_));
    return output_->Finish();
  }

  int64_t escaped_cells() const override { return escaped_; }

 private:
  // These two append each cell, and a comma after it.
  void AppendCells(std::span<const std::string> cells) {
    for (const std::string& cell : cells) {
      const bool escapes = !verbatim_ && LooksLikeFormula(cell);
      const bool plain = cell.find_first_of(",\"\r\n") == std::string::npos;
      escaped_ += escapes;
      if (!plain) text_ += '"';
      if (escapes) text_ += '\'';
      text_ += plain ? cell : absl::StrReplaceAll(cell, {{"\"", "\"\""}});
      text_ += plain ? "," : "\",";
    }
  }

  void AppendNumbers(std::span<const double> numbers) {
    constexpr int kDigits = 9;  // Enough digits to tell any two floats apart.
    for (const double number : numbers) {
      if (!std::isnan(number)) {
        char digits[32];
        text_.append(digits, std::to_chars(digits, std::end(digits), number,
                                           std::chars_format::general, kDigits)
                                 .ptr);
      }
      text_ += ',';
    }
  }

  const std::unique_ptr<OutputFile> output_;
  const size_t kept_;
  const size_t tasks_;
  const bool verbatim_;
  std::string text_;  // Not yet written.
  int64_t escaped_ = 0;
};

}  // namespace

std::unique_ptr<PredictionWriter> NewCsvWriter(std::unique_ptr<OutputFile> output,
                                               const PredictedColumns& columns, bool verbatim) {
  return std::make_unique<CsvWriter>(std::move(output), columns, verbatim);
}

}  // namespace shoal
