#include "engine/init/scan/cell_syntax.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "io/characters.h"
#include "io/formats/cells/bag_decoder.h"
#include "io/formats/cells/vector_decoder.h"

namespace shoal {
namespace {

// In the order in which they are tried. Hive parts items with the byte 2.
constexpr std::string_view kBagSeparators = "|;,^\x02 ";

using Bag = std::vector<std::string>;

// Nothing if some cell cannot be split.
std::optional<std::vector<Bag>> SplitCells(std::span<const std::string> cells,
                                           const std::string& separator) {
  const DataSpec spec;
  const IdColumn feature = {.separator = separator};
  BagDecoder decoder(spec, feature);
  std::vector<Bag> bags;
  for (const std::string& cell : cells) {
    const absl::StatusOr<BagDecoder::Items> items = decoder.Split(cell);
    if (!items.ok()) return std::nullopt;
    if (!items->empty()) bags.emplace_back(items->begin(), items->end());
  }
  return bags;
}

bool HasDigit(std::string_view text) { return std::ranges::any_of(text, IsDigit); }
bool HasLeadingZero(std::string_view text) { return text.starts_with('0') && IsDigits(text); }

// Such as 12,345 or 1 234 567.
bool AreGroupedDigits(const std::vector<Bag>& bags) {
  const auto is_group = [](const std::string& item) { return item.size() == 3 && IsDigits(item); };
  bool has_short_start = false;
  for (const Bag& bag : bags) {
    if (!std::all_of(bag.begin() + 1, bag.end(), is_group)) return false;
    has_short_start |= bag.size() > 1 && bag.front().size() < 3;
  }
  return has_short_start;
}

// Two parts may be a number with a decimal comma, or a name. They are two ids if the same values
// come first, second and alone.
bool ArePairsOfIds(const std::vector<Bag>& bags) {
  constexpr size_t kLeastPairs = 10;
  std::set<std::string_view> firsts;
  std::set<std::string_view> seconds;
  size_t pairs = 0;
  for (const Bag& bag : bags) {
    firsts.insert(bag.front());
    if (bag.size() == 1) continue;
    ++pairs;
    seconds.insert(bag.back());
  }
  size_t known_firsts = 0;
  size_t known_seconds = 0;
  for (const Bag& bag : bags) {
    known_firsts += seconds.count(bag.front());
    known_seconds += bag.size() > 1 ? firsts.count(bag.back()) : 0;
  }
  const auto is_one_digit = [](std::string_view item) {
    return item.size() == 1 && HasDigit(item);
  };
  return pairs >= kLeastPairs && 5 * pairs <= 4 * bags.size() && 10 * known_seconds >= 9 * pairs &&
         2 * known_firsts >= bags.size() && std::ranges::none_of(seconds, HasLeadingZero) &&
         !std::ranges::all_of(seconds, is_one_digit);
}

// Whether cells without brackets are lists, and not text that happens to have the separator.
bool AreLists(const std::vector<Bag>& bags, char separator) {
  const std::set<Bag> wholes(bags.begin(), bags.end());
  std::set<std::string_view> items;
  std::set<size_t> lengths;
  size_t count = 0;
  for (const Bag& bag : bags) {
    items.insert(bag.begin(), bag.end());
    lengths.insert(bag.size());
    count += bag.size();
  }
  if (bags.empty() || ((separator == ',' || separator == ' ') && AreGroupedDigits(bags))) {
    return false;
  }
  if (*lengths.rbegin() <= 2) return ArePairsOfIds(bags);
  const bool all_have_digits = std::ranges::all_of(items, HasDigit);
  if (lengths.size() == 1) return all_have_digits && 2 * items.size() < wholes.size();
  if (lengths.size() == 2) return 2 * items.size() < wholes.size();
  // Spaces part the words of any text. Tags are few, and combine freely.
  if (separator == ' ') {
    return all_have_digits || (3 * items.size() < wholes.size() && count < 4 * bags.size());
  }
  const auto is_word = [](std::string_view item) { return item.find(' ') == item.npos; };
  return items.size() < wholes.size() || std::ranges::all_of(items, is_word);
}

// Empty where the cells need none.
std::string GuessSeparator(std::span<const std::string> cells) {
  const auto is_enclosed = [](const std::string& cell) { return WithoutBrackets(cell) != cell; };
  const bool enclosed = std::ranges::all_of(cells, is_enclosed);
  if (const auto bags = SplitCells(cells, ""); bags && std::ranges::any_of(cells, is_enclosed)) {
    const auto has_bracket = [](const Bag& bag) { return bag.front().find_first_of("[{(") == 0; };
    if (std::ranges::none_of(*bags, has_bracket)) return "";  // They are printed lists.
  }
  for (const char separator : kBagSeparators) {
    const auto has_it = [&](const std::string& cell) { return cell.find(separator) != cell.npos; };
    if (std::ranges::none_of(cells, has_it)) continue;
    const std::string text = {separator};
    if (!enclosed && text == DataSpec().list_separator) return "";
    const std::optional<std::vector<Bag>> bags = SplitCells(cells, text);
    if (!bags) return "";
    if (!enclosed) {
      if (AreLists(*bags, separator)) return text;
      continue;
    }
    // Pairs in brackets are ranges or points.
    const auto is_pair = [](const Bag& bag) { return bag.size() == 2; };
    const auto is_numpy = [](const Bag& bag) { return IsNumpyScalar(bag.front()); };
    return std::ranges::all_of(*bags, is_pair) || std::ranges::any_of(*bags, is_numpy) ? "" : text;
  }
  return "";
}

// Whole numbers after the colon may be counts. But they may also be the ids, as in tag:17, or
// minutes, as in 12:05.
bool HaveInlineWeights(const std::vector<Bag>& bags) {
  std::set<std::string_view> ids;
  std::set<std::string_view> weights;
  for (const Bag& bag : bags) {
    for (const std::string& item : bag) {
      const WeightedItem parts = SplitInlineWeight(item);
      if (parts.id.empty() || !ParseFloat(parts.weight, DecimalMark::kPoint).ok()) return false;
      if (parts.weight.size() > 1 && HasLeadingZero(parts.weight)) return false;
      ids.insert(parts.id);
      weights.insert(parts.weight);
    }
  }
  return std::ranges::any_of(bags, [](const Bag& bag) { return bag.size() > 1; }) &&
         (ids.size() > weights.size() || !std::ranges::all_of(weights, IsDigits));
}

// The item that fills bags up to one length: it repeats at their end, and stands nowhere else.
std::optional<std::string> FindPaddingAtEnd(const std::vector<Bag>& bags) {
  std::map<std::string, size_t> repeats;
  for (const Bag& bag : bags) {
    if (bag.size() < 2 || bag.size() != bags.front().size()) return std::nullopt;
    if (bag.back() == bag[bag.size() - 2]) ++repeats[bag.back()];
  }
  const auto most = std::ranges::max_element(repeats, {}, [](auto& entry) { return entry.second; });
  if (most == repeats.end() || 10 * most->second < bags.size()) return std::nullopt;
  const auto is_id = [&](const std::string& item) { return item != most->first; };
  const auto ends_with_it = [&](const Bag& bag) { return std::ranges::is_partitioned(bag, is_id); };
  return std::ranges::all_of(bags, ends_with_it) ? std::optional(most->first) : std::nullopt;
}

}  // namespace

int GuessVectorWidth(std::span<const std::string> cells, bool are_numbers) {
  std::vector<std::string_view> items;
  std::vector<size_t> fractions;  // By element.
  bool enclosed = true;
  bool binary = true;
  for (const std::string& cell : cells) {
    SplitVector(cell, DataSpec().list_separator, items);
    enclosed &= WithoutBrackets(cell) != cell;
    if (fractions.empty()) fractions.resize(items.size());
    if (items.size() != fractions.size() || items.size() < (enclosed ? 1 : 2)) return 0;
    for (size_t i = 0; i < items.size(); ++i) {
      if (IsMissingNumber(items[i])) continue;
      const absl::StatusOr<double> number = ParseNumber(items[i], DecimalMark::kPoint);
      if (!number.ok()) return 0;
      fractions[i] += *number != std::floor(*number) ? 1 : 0;
      binary &= (*number == 0 || *number == 1) && !items[i].starts_with("00");
    }
  }
  if (fractions.empty() || std::ssize(fractions) > kMaxVectorWidth) return 0;
  // Without brackets, 1,234.5 and 1.234,5 are single numbers.
  const bool has_fractions =
      enclosed ? std::ranges::max(fractions) > 0 : fractions.front() > 0 && fractions.back() > 0;
  const bool is_vector =
      has_fractions || (binary && fractions.size() > 2) ||
      (are_numbers && (enclosed || cells.front().find(',') == std::string::npos));
  return is_vector ? static_cast<int>(fractions.size()) : 0;
}

void GuessBagKeys(std::span<const std::string> cells, IdColumn& feature) {
  feature.separator = GuessSeparator(cells);
  std::optional<std::vector<Bag>> bags = SplitCells(cells, feature.separator);
  if (!bags) return;
  std::set<std::string> missing;
  for (int end = 0; end < 2; ++end) {
    if (const std::optional<std::string> padding = FindPaddingAtEnd(*bags))
      missing.insert(*padding);
    for (Bag& bag : *bags) std::ranges::reverse(bag);
  }
  for (Bag& bag : *bags) {
    for (const std::string& item : bag) {
      // NA is also a country.
      if (!feature.separator.empty() && item.size() > 2 && IsMissingNumber(item)) {
        missing.insert(item);
      }
    }
    std::erase_if(bag, [&](const std::string& item) { return missing.contains(item); });
  }
  feature.missing.assign(missing.begin(), missing.end());
  if (HaveInlineWeights(*bags)) feature.weights_column = kInlineWeights;
}

}  // namespace shoal
