#include "io/formats/cells/values.h"

#include <fast_float/fast_float.h>

#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/strings/match.h"
#include "io/characters.h"
#include "io/formats/id_hash.h"
#include "io/formats/numeric_transform.h"

namespace shoal {
namespace {

bool Spells(std::string_view text, absl::string_view word) {
  return text.size() == word.size() && absl::EqualsIgnoreCase(ToAbsl(text), word);
}

std::string_view WithoutSign(std::string_view text) {
  return text.substr(text.starts_with('-') || text.starts_with('+') ? 1 : 0);
}

std::optional<double> ToDouble(std::string_view text, char decimal_mark) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const char* end = text.data() + text.size();
  double value = 0;
  const auto result = fast_float::from_chars_advanced(
      text.data(), end, value,
      fast_float::parse_options(fast_float::chars_format::general, decimal_mark));
  // Out of range, the value is infinite or 0; only newer versions of fast_float report it.
  if (result.ec == std::errc::invalid_argument || result.ptr != end) return std::nullopt;
  return value;
}

absl::Status AmbiguousNumber(std::string_view text) {
  return BadInput(Excerpt(text), " may be a fraction or have a thousands separator; write numbers ",
                  "without separators, and all with a decimal point");
}

absl::StatusOr<float> ToFloat(double value, std::string_view text) {
  if (std::abs(value) > std::numeric_limits<float>::max()) {
    return BadInput(Excerpt(text), " is too large for a 32-bit float");
  }
  return static_cast<float>(value);
}

}  // namespace

std::string_view DropZeroFraction(std::string_view id, DecimalMark mark) {
  if (!id.ends_with(".0") && !(mark != DecimalMark::kPoint && id.ends_with(",0"))) return id;
  const std::string_view whole = id.substr(0, id.size() - 2);
  return IsDigits(whole.substr(whole.starts_with('-') ? 1 : 0)) ? whole : id;
}

bool IsMissingNumber(std::string_view text) {
  return text.empty() || Spells(text, "NA") || Spells(text, "N/A") || Spells(text, "NaN") ||
         Spells(text, "null") || Spells(text, "None");
}

bool MayGroupThousands(std::string_view text, char separator) {
  text = WithoutSign(text);
  if (text.size() < 5 || text.size() > 7 || text.front() == '0') return false;
  const size_t at = text.size() - 4;
  return text[at] == separator && IsDigits(text.substr(0, at)) && IsDigits(text.substr(at + 1));
}

bool HasDecimalComma(std::string_view text) {
  return text.find(',') != std::string_view::npos && ToDouble(text, ',');
}

absl::StatusOr<double> ParseNumber(std::string_view text, DecimalMark mark) {
  std::optional<double> value = ToDouble(text, '.');
  if (value) {
    if (mark == DecimalMark::kComma && MayGroupThousands(text, '.')) return AmbiguousNumber(text);
  } else if ((value = ToDouble(text, ','))) {
    if (mark == DecimalMark::kPoint && MayGroupThousands(text, ',')) return AmbiguousNumber(text);
  } else {
    if (Spells(text, "true")) return 1.0;
    if (Spells(text, "false")) return 0.0;
    if (text.empty()) return BadInput("the cell is empty, and needs a number");
    if (text.starts_with('[') && text.ends_with(']')) {
      return BadInput(Excerpt(text),
                      " is not a number; in data.numeric, a vector needs its `width`");
    }
    const bool grouped =
        IsDigit(text.back()) &&
        WithoutSign(text).find_first_not_of("0123456789.,' \u00a0") == std::string_view::npos;
    return BadInput(Excerpt(text), " is not a number",
                    grouped ? "; write it without thousands separators" : "");
  }
  if (!std::isfinite(*value)) return BadInput(Excerpt(text), " is not a finite number");
  return *value;
}

absl::StatusOr<float> ParseFeature(std::string_view text, DecimalMark mark,
                                   const NumericColumn& input) {
  if (IsMissingNumber(text)) return MissingValueOf(input);
  SHOAL_ASSIGN_OR_RETURN(const double value, ParseNumber(text, mark));
  return ToFloat(ApplyTransform(input.transform, value), text);
}

absl::StatusOr<float> ParseLabel(std::string_view text, DecimalMark mark) {
  const absl::StatusOr<double> value = ParseNumber(text, mark);
  if (value.ok() && *value >= 0 && *value <= 1) return static_cast<float>(*value);
  return BadInput("the label is ", text.empty() ? "empty" : Excerpt(text),
                  "; it must be from 0 to 1, true or false",
                  text.empty() ? "" : ", unless the label has at_least or positive");
}

absl::StatusOr<float> ParseSampleWeight(std::string_view text, DecimalMark mark) {
  SHOAL_ASSIGN_OR_RETURN(const double value, ParseNumber(text, mark));
  if (value < 0) return BadInput("the weight ", Excerpt(text), " is negative");
  return ToFloat(value, text);
}

absl::StatusOr<float> ParseFloat(std::string_view text, DecimalMark mark) {
  SHOAL_ASSIGN_OR_RETURN(const double value, ParseNumber(text, mark));
  return ToFloat(value, text);
}

absl::StatusOr<int64_t> ParseId(std::string_view text, DecimalMark mark, const IdColumn& feature) {
  const std::string_view id = DropZeroFraction(text, mark);
  if (feature.mapping == IdMapping::kHash) return HashedRow(id, feature.rows);
  if (feature.is_keyed()) return static_cast<int64_t>(HashText(id));

  const std::string_view digits = WithoutSign(id);
  const char* end = digits.data() + digits.size();
  uint64_t magnitude = 0;
  const std::from_chars_result result = std::from_chars(digits.data(), end, magnitude);
  if (result.ec != std::errc() || result.ptr != end) {
    return BadInput("id ", Excerpt(text), " of table '", feature.table, "' ",
                    IsDigits(digits) ? "does not fit in 64 bits" : "is not an integer",
                    "; `ids: hash` takes any text");
  }
  const auto rows = static_cast<uint64_t>(feature.rows);
  const bool negative = id.starts_with('-') && magnitude != 0;
  if (!negative && magnitude < rows) return static_cast<int64_t>(magnitude);
  if (feature.mapping == IdMapping::kIndex) {
    return BadInput("id ", Excerpt(text), " is outside table '", feature.table,
                    "', whose rows are 0 to ", rows - 1,
                    "; raise `rows`, or use `ids: hash` or `ids: modulo`");
  }
  const uint64_t remainder = magnitude % rows;
  return static_cast<int64_t>(negative && remainder != 0 ? rows - remainder : remainder);
}

}  // namespace shoal
