// Splits a cell into the items of a bag: a|b, or a list as Python, NumPy or JSON print it.
#pragma once

#include <forward_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/runtime/status.h"

namespace shoal {

// What stands between a pair of (), [] or {} that encloses the whole cell, or else the cell.
std::string_view WithoutBrackets(std::string_view cell);

// Whether an item is such as np.int64(5), which is how NumPy 2 prints a number in a list.
constexpr bool IsNumpyScalar(std::string_view item) {
  return item.starts_with("np.") && item.ends_with(')');
}

class BagSplitter {
 public:
  // A feature's `own` separator parts every cell, also between brackets. Any other leaves the
  // cells in [] to be read as printed lists.
  explicit BagSplitter(std::string separator, bool own = false)
      : separator_(std::move(separator)), own_(own) {}

  absl::Status Split(std::string_view cell);

  // Trimmed, and none is empty. Valid until the next Split, and while the cell lives.
  std::span<const std::string_view> items() const { return items_; }

 private:
  void SplitAtSeparator(std::string_view cell);
  absl::Status SplitInBrackets(std::string_view cell, std::string_view inside);
  // Returns false for text that merely stands in brackets, such as [deleted].
  absl::StatusOr<bool> SplitPrintedList(std::string_view cell);
  // The text of a string literal, given without its quotes.
  absl::StatusOr<std::string_view> Unescape(std::string_view literal);
  void Add(std::string_view item);
  bool too_long() const;

  std::string separator_;
  bool own_;
  std::vector<std::string_view> items_;
  std::forward_list<std::string> unescaped_;
};

}  // namespace shoal
