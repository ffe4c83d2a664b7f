#include "io/formats/cells/bag_splitter.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "io/characters.h"
#include "io/formats/limits.h"

namespace shoal {
namespace {

constexpr size_t kNone = std::string_view::npos;
// NumPy separates items by spaces alone, and wraps long arrays.
constexpr std::string_view kBetweenItems = ", \t\n";

bool LooksLikeNumber(std::string_view text) {
  double value = 0;
  return IsDigits(text) || (absl::SimpleAtod(ToAbsl(text), &value) && std::isfinite(value));
}

// Where the string literal that starts `text` closes, or kNone.
size_t FindEndOfLiteral(std::string_view text) {
  if (!text.starts_with('\'') && !text.starts_with('"')) return kNone;
  for (size_t i = 1; i < text.size(); i += text[i] == '\\' ? 2 : 1) {
    if (text[i] == text.front()) return i;
  }
  return kNone;
}

absl::Status ShortenedList(std::string_view cell) {
  return BadInput("the list ", Excerpt(cell), " was shortened with '...' when it was written");
}

}  // namespace

std::string_view WithoutBrackets(std::string_view cell) {
  for (const std::string_view pair : {"[]", "{}", "()"}) {
    if (!cell.starts_with(pair.front()) || !cell.ends_with(pair.back())) continue;
    const std::string_view inside = cell.substr(1, cell.size() - 2);
    const size_t open = inside.find(pair.front());
    return open != kNone && inside.find(pair.back()) < open ? cell : inside;  // As in (a)|(b).
  }
  return cell;
}

absl::Status BagSplitter::Split(std::string_view cell) {
  bool is_list = false;
  if (own_) {
    const std::string_view inside = WithoutBrackets(cell);
    is_list = inside.size() < cell.size();
    if (is_list) SHOAL_RETURN_IF_ERROR(SplitInBrackets(cell, inside));
  } else if (cell.starts_with('[') && cell.ends_with(']')) {
    SHOAL_ASSIGN_OR_RETURN(is_list, SplitPrintedList(cell));
  }
  if (!is_list) SplitAtSeparator(cell);
  if (too_long()) return BagTooLong();
  return absl::OkStatus();
}

// An item may be a string literal, which may hold the separator, and a weight may follow that.
absl::Status BagSplitter::SplitInBrackets(std::string_view cell, std::string_view inside) {
  constexpr std::string_view kBlank = " \t\n";
  items_.clear();
  unescaped_.clear();
  for (std::string_view rest = inside; !rest.empty() && !too_long();) {
    rest.remove_prefix(std::min(rest.find_first_not_of(kBlank), rest.size()));
    const auto up_to_separator = [&](size_t from) {
      const std::string_view text = rest.substr(0, rest.find(separator_, from));
      return text.substr(0, text.find_last_not_of(kBlank) + 1);
    };
    size_t close = FindEndOfLiteral(rest);
    const std::string_view after = close == kNone ? "" : up_to_separator(close).substr(close + 1);
    if (!after.empty() && after.front() != ':') close = kNone;
    if (close == kNone) {
      const std::string_view item = up_to_separator(0);
      if (item == "..." && !items_.empty()) return ShortenedList(cell);
      Add(item);
    } else {
      SHOAL_ASSIGN_OR_RETURN(const std::string_view text, Unescape(rest.substr(1, close - 1)));
      Add(after.empty() ? text : unescaped_.emplace_front(Cat(text, after)));
    }
    const size_t end = rest.find(separator_, close == kNone ? 0 : close);
    rest.remove_prefix(end == kNone ? rest.size() : end + separator_.size());
  }
  return absl::OkStatus();
}

void BagSplitter::SplitAtSeparator(std::string_view cell) {
  items_.clear();
  while (!separator_.empty() && !too_long()) {
    const size_t end = cell.find(separator_);
    if (end == kNone) break;
    Add(cell.substr(0, end));
    cell.remove_prefix(end + separator_.size());
  }
  Add(cell);
}

absl::StatusOr<bool> BagSplitter::SplitPrintedList(std::string_view cell) {
  items_.clear();
  unescaped_.clear();
  const std::string_view inside = cell.substr(1, cell.size() - 2);
  for (std::string_view rest = inside; !too_long();) {
    const size_t begin = rest.find_first_not_of(kBetweenItems);
    if (begin == kNone) break;
    rest.remove_prefix(begin);

    if (const size_t close = FindEndOfLiteral(rest); close != kNone) {
      SHOAL_ASSIGN_OR_RETURN(const std::string_view item, Unescape(rest.substr(1, close - 1)));
      Add(item);
      rest.remove_prefix(close + 1);
      continue;
    }

    const std::string_view item = rest.substr(0, rest.find_first_of(kBetweenItems));
    if (item == "..." && !items_.empty()) return ShortenedList(cell);
    rest.remove_prefix(item.size());
    if (item == "nan" || item == "NaN" || item == "None" || item == "null") continue;
    if (!LooksLikeNumber(item)) {
      if (inside.find(',') == kNone || inside.find(']') != kNone) return false;
      if (IsNumpyScalar(item)) {
        return BadInput(Excerpt(cell),
                        " is a list of NumPy 2 scalars as Python prints them; write ",
                        "it again after .tolist(), or as Parquet");
      }
      return BadInput(Excerpt(cell), " may be one id or a list; for a list, give the feature ",
                      "`separator: ','`, or quote the items, as in ['a', 'b']");
    }
    // With one gap in any list, NumPy prints 30 as "30.".
    Add(item.substr(0, item.size() - (item.ends_with('.') ? 1 : 0)));
  }
  return true;
}

absl::StatusOr<std::string_view> BagSplitter::Unescape(std::string_view literal) {
  if (literal.find('\\') == kNone) return literal;
  if (absl::CUnescape(ToAbsl(literal), &unescaped_.emplace_front())) return unescaped_.front();
  return BadInput("cannot read the backslash escape in ", Excerpt(literal));
}

void BagSplitter::Add(std::string_view item) {
  item = TrimSpaces(item);
  if (!item.empty()) items_.push_back(item);
}

bool BagSplitter::too_long() const { return std::ssize(items_) > kMaxBagLength; }

}  // namespace shoal
