// Works out from the start of a file how it is written: its delimiter, header and columns.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/cells/column_names.h"
#include "io/formats/cells/row_syntax.h"
#include "io/formats/cells/values.h"
#include "io/formats/data_spec.h"

namespace shoal {

struct JsonPlaces;

struct TextLayout {
  bool IsRowWidth(size_t cells) const { return min_cells <= cells && cells <= max_cells; }

  std::string path;
  // A file without labels keeps a row of empty cells, as a sample whose values are all missing.
  RowSyntax syntax;
  DecimalMark decimal_mark = DecimalMark::kPoint;
  size_t first_row_offset = 0;     // Past any title and header.
  std::vector<std::string> names;  // The names of all columns, used or not.
  ColumnPlaces places;

  // A row has a cell for each column up to the last named one, and may have more if the file's
  // lines end with delimiters. Cells past `columns` must be empty.
  size_t min_cells = 0;
  size_t columns = 0;
  size_t max_cells = 0;

  // Set for JSON Lines, whose `names` are only those in use.
  std::shared_ptr<const JsonPlaces> json;
};

absl::StatusOr<TextLayout> DetectLayout(const DataSpec& spec, const std::string& path,
                                        std::string_view head, bool head_ends_file);

}  // namespace shoal
