#include "engine/metrics/slice_values.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "io/characters.h"

namespace shoal {

int SliceValues::FindOrAdd(const std::string& text) {
  const auto [entry, is_new] = own_numbers_.try_emplace(text, values_.size());
  if (is_new) values_.push_back({text});
  return entry->second;
}

int SliceValues::OwnNumber(std::string_view cell) {
  if (values_.size() > kMostValues) return 0;
  return FindOrAdd(std::string(TrimSpaces(cell).substr(0, kLongestValue + 1)));
}

absl::Status SliceValues::Share(const World& world, const std::string& column) {
  const auto refuse = [&](const auto&... cause) {
    return World::OnAllRanks(BadInput("--slice: the column ", column, " has ", cause...));
  };
  const std::vector<int> has_news = world.AllGatherOne(int{values_.size() > shared_count_});
  for (int rank = 0; rank < world.size(); ++rank) {
    if (has_news[rank] == 0) continue;
    std::vector<size_t> lengths;
    std::string texts;
    for (size_t i = 0; rank == world.rank() && i < values_.size(); ++i) {
      if (values_[i].shared >= 0) continue;
      lengths.push_back(values_[i].text.size());
      texts += values_[i].text;
    }
    world.Broadcast(lengths, rank);
    world.Broadcast(texts, rank);
    size_t start = 0;
    for (const size_t length : lengths) {
      const std::string text = texts.substr(std::exchange(start, start + length), length);
      if (length > kLongestValue) {
        return refuse("a value of more than ", kLongestValue, " bytes: ", Excerpt(text));
      }
      if (shared_count_ == kMostValues) {
        return refuse("more than ", kMostValues,
                      " distinct values; for a column of ids, use --group-by");
      }
      const int own = FindOrAdd(text);
      values_[own].shared = static_cast<int>(shared_count_++);
    }
  }
  return absl::OkStatus();
}

std::vector<int> SliceValues::Sorted() const {
  std::vector<std::pair<double, std::string_view>> keys;
  keys.reserve(values_.size());
  for (const Value& value : values_) {
    double number = 0;
    const bool is_number = absl::SimpleAtod(value.text, &number) && std::isfinite(number);
    keys.emplace_back(is_number ? number : HUGE_VAL, value.text);
  }
  std::vector<int> order(values_.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return keys[a] < keys[b]; });
  return order;
}

std::string SliceValues::Text(int own) const {
  const std::string& text = values_[own].text;
  return IsUtf8(text) ? text : absl::CHexEscape(text);
}

}  // namespace shoal
