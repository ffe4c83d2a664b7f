// The first rows of a text file, as they read with each delimiter that it may have.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

using CellTexts = std::vector<std::string>;

struct SampledRow {
  CellTexts cells;
  int64_t line = 0;
  size_t end_offset = 0;
  bool starts_quoted = false;
};

// The first rows, as they read with one delimiter.
struct HeadReading {
  std::string delimiter = ",";
  std::vector<SampledRow> rows;
  absl::Status first_row_failure;
  std::optional<int64_t> unclosed_quote_line;
};

// A reading, and what its columns are called.
struct HeaderChoice {
  const HeadReading* reading = nullptr;
  CellTexts names;
  std::optional<size_t> header_row;
};

// Whether the first line is a label and then index:value pairs, all between spaces.
bool IsLibsvm(std::string_view head);

// The readings that have rows, or for a blank file the one in which it has none.
absl::StatusOr<std::vector<HeadReading>> ReadHead(const DataSpec& spec, const std::string& path,
                                                  std::string_view head, bool ends_file,
                                                  size_t& offset);

// A row may end with one more delimiter.
size_t CountRowsOfWidth(const HeadReading& reading, size_t width);

// R writes a name before each row, and none for that column in the header. If the rows under the
// header are such, this gives the column an empty name.
void AllowForRowNames(HeaderChoice& header);

// Picks, for a file without a header, the delimiter with which most rows have a cell for each name.
absl::StatusOr<HeaderChoice> FitNames(const std::vector<HeadReading>& readings, CellTexts names);

// Returns no names if the rows are not as wide as Criteo's. Kaggle's test file has no label.
CellTexts CriteoNames(const std::vector<HeadReading>& readings, bool even_if_unlike);

}  // namespace shoal
