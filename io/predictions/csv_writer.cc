#include <charconv>
#include <cmath>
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
  CsvWriter(std::unique_ptr<OutputFile> output, std::span<const std::string> kept, bool verbatim)
      : output_(std::move(output)), columns_(kept.size()), verbatim_(verbatim) {
    AppendCells(kept);
    text_ += Cat(kPredictionColumn, "\n");
  }

  absl::Status Write(const PredictedRows& rows) override {
    constexpr int kDigits = 9;  // Enough digits to tell any two floats apart.
    for (size_t i = 0; i < rows.probabilities.size(); ++i) {
      AppendCells(std::span(rows.kept).subspan(i * columns_, columns_));
      if (const double probability = rows.probabilities[i]; !std::isnan(probability)) {
        char digits[32];
        text_.append(digits, std::to_chars(digits, std::end(digits), probability,
                                           std::chars_format::general, kDigits)
                                 .ptr);
      }
      text_ += '\n';
    }
    return output_->Write(std::exchange(text_, {}));
  }

  absl::Status Finish() override {
    SHOAL_RETURN_IF_ERROR(output_->Write(text_));
    return output_->Finish();
  }

  int64_t escaped_cells() const override { return escaped_; }

 private:
  // Appends each cell, and a comma after it.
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

  const std::unique_ptr<OutputFile> output_;
  const size_t columns_;
  const bool verbatim_;
  std::string text_;  // Not yet written.
  int64_t escaped_ = 0;
};

}  // namespace

std::unique_ptr<PredictionWriter> NewCsvWriter(std::unique_ptr<OutputFile> output,
                                               std::span<const std::string> kept, bool verbatim) {
  return std::make_unique<CsvWriter>(std::move(output), kept, verbatim);
}

}  // namespace shoal
