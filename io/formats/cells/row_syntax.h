// How delimited text marks where its cells end.
#pragma once

#include <string>
#include <string_view>

#include "kernels/runtime/status.h"

namespace shoal {

struct RowSyntax {
  std::string delimiter = ",";
  bool quoted = true;              // Otherwise a quote is a character like any other.
  bool keeps_empty_cells = false;  // Otherwise a row of them is a blank line.
  // A backslash makes text of a quote, a delimiter, a line break or a backslash that follows it.
  bool escaped = false;
};

// Ends each message about a quote that may not be meant as one.
inline constexpr char kQuoteAdvice[] = "if quotes are ordinary text here, set data.quote to none";
inline constexpr char kEscapeAdvice[] =
    R"(if a backslash escapes quotes and delimiters here, set data.escape to '\')";

// The quote that ends the cell opened at `open`, or npos.
size_t FindClosingQuote(std::string_view text, size_t open, bool escaped);

// Counts also those in quotes.
size_t CountDelimiters(std::string_view text, std::string_view delimiter);

// Reads a delimiter as a config or a flag gives it.
absl::StatusOr<std::string> ParseDelimiter(std::string_view text);

}  // namespace shoal
