// Reads the text of one trimmed cell or item. Messages name the value; the caller adds the place.
#pragma once

#include <cstdint>
#include <string_view>

#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

// What a file has shown about how it writes fractions. That settles 1,234 and 1.234.
enum class DecimalMark {
  kPoint,
  kPointOrComma,  // Its delimiter is the semicolon.
  kComma,         // It has semicolons, and its first rows have decimal commas.
};

// pandas writes 42 as 42.0 once its column has a gap.
std::string_view DropZeroFraction(std::string_view id, DecimalMark mark);

bool IsMissingNumber(std::string_view text);
bool HasDecimalComma(std::string_view text);
// Whether `separator` could be grouping thousands, as in 1,234.
bool MayGroupThousands(std::string_view text, char separator);

// Always finite. True is 1 and false is 0.
absl::StatusOr<double> ParseNumber(std::string_view text, DecimalMark mark);
absl::StatusOr<float> ParseFeature(std::string_view text, DecimalMark mark,
                                   const NumericColumn& input);
absl::StatusOr<float> ParseLabel(std::string_view text, DecimalMark mark);
absl::StatusOr<float> ParseFloat(std::string_view text, DecimalMark mark);
absl::StatusOr<float> ParseSampleWeight(std::string_view text, DecimalMark mark);

// The row of the feature's table that an id names, or the bits of its key.
absl::StatusOr<int64_t> ParseId(std::string_view text, DecimalMark mark, const IdColumn& feature);

}  // namespace shoal
