// Finds the start of a row in the middle of a plain text file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "io/files/input_file.h"
#include "io/formats/text/text_layout.h"

namespace shoal {

inline constexpr int64_t kCutOpeningBytes = 64;

struct TextCut {
  int64_t byte = 0;
  double rows_per_byte = 0;  // In the text that was searched.
  std::string opening;       // The first kCutOpeningBytes of that text.
};

// A line break may lie inside a quoted cell, so a cut comes after a run of rows that all have the
// right number of cells. The part that ends there fails if that was a mistake. The search goes from
// `from` up to `limit`, for a few megabytes at most, and reads `first_bytes` at once.
absl::StatusOr<std::optional<TextCut>> FindTextCut(const InputFile& file, const TextLayout& layout,
                                                   int64_t from, int64_t limit,
                                                   int64_t first_bytes = 16 << 10);

}  // namespace shoal
