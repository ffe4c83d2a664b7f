// Splits a row into its cells: unquoted and trimmed.
#pragma once

#include <cstdint>
#include <forward_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/cells/row_syntax.h"
#include "kernels/runtime/status.h"

namespace shoal {

class CellSplitter {
 public:
  explicit CellSplitter(std::string_view list_separator = "")
      : list_mark_(list_separator.empty() ? '[' : list_separator.front()) {}

  // One that only unquotes, and so leaves each cell's spaces and line ends as they are.
  static CellSplitter Verbatim() {
    CellSplitter splitter;
    splitter.verbatim_ = true;
    return splitter;
  }

  absl::Status Split(std::string_view row, const RowSyntax& syntax);
  // Gives the cells that Split would for a row with each of these values in quotes.
  void Adopt(std::span<const std::string_view> values);
  // Keeps the first `own` cells, and lets these follow them.
  void Extend(size_t own, std::span<const std::string> values);

  // Valid until the next Split, and while the row lives. After a failure, those before the bad one.
  std::span<const std::string_view> cells() const { return {cells_.data(), count_}; }

  // True if no cell of the row can be a list.
  bool bare() const { return bare_; }

 private:
  // Quick, but right only if the row has no quotes, spaces or non-ASCII text; returns whether so.
  bool SplitAtEveryDelimiter(std::string_view row, char delimiter);
  absl::Status SplitCarefully(std::string_view row, const RowSyntax& syntax, bool escaped);
  std::string_view Unescape(std::string_view cell, char delimiter, bool in_quotes);
  std::string_view Unquote(std::string_view quoted);
  std::string_view UnifyLineEnds(std::string_view cell);
  void Add(std::string_view cell);

  char list_mark_;
  bool verbatim_ = false;
  std::vector<std::string_view> cells_;  // The first `count_` are in use.
  size_t count_ = 0;
  std::vector<uint32_t> ends_;  // Where the cells of a quickly split row end.
  bool bare_ = false;
  std::forward_list<std::string> rewritten_;  // Cells that differ from their bytes in the row.
};

}  // namespace shoal
