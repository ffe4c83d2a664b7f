// Finds the rows in a piece of delimited text. A row is a line, or more if it has quoted or
// escaped breaks.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "io/formats/cells/row_syntax.h"

namespace shoal {

struct TextRow {
  std::string_view text;  // Without its line break.
  int64_t line = 0;       // Where it starts, from 1.
};

class RowSplitter {
 public:
  RowSplitter() = default;
  RowSplitter(std::string_view text, bool ends_file, RowSyntax syntax, int64_t first_line = 1);

  // The next whole row, passing over those that hold only spaces and, unless they are kept,
  // empty cells.
  std::optional<TextRow> Next();

  // What Next has not passed, and the line where that starts.
  std::string_view rest() const { return text_.substr(cursor_); }
  int64_t line() const { return line_; }
  // Whether Next gave up inside a quoted cell.
  bool in_quotes() const { return in_quotes_; }

 private:
  // Remembers where a character next occurs, so that a rare one costs one search for all rows.
  struct Lookahead {
    char character;
    std::optional<size_t> position;
  };

  size_t Find(Lookahead& lookahead, size_t from) const;
  // No delimiter starts before `from`.
  bool StartsCell(size_t position, size_t from) const;
  bool IsBlank(std::string_view row) const;
  std::optional<TextRow> NextEvenIfBlank();

  std::string_view text_;
  bool ends_file_ = false;
  RowSyntax syntax_;
  size_t cursor_ = 0;
  int64_t line_ = 1;
  bool in_quotes_ = false;
  Lookahead line_feed_{'\n'};
  Lookahead carriage_return_{'\r'};
  Lookahead quote_{'"'};
  Lookahead backslash_{'\\'};
};

}  // namespace shoal
