// The distinct values of the column of --slice. A rank numbers them as it meets them, and all ranks
// agree on a second, shared number now and then.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "sharding/collectives/world.h"

namespace shoal {

class SliceValues {
 public:
  static constexpr size_t kMostValues = 10'000;
  static constexpr size_t kLongestValue = 1'000;  // In bytes.

  // This rank's number for a cell. Past a limit it means nothing, and the next Share fails.
  int OwnNumber(std::string_view cell);
  // Gives a shared number to every value that any rank has met. All ranks call it together, and a
  // failure, which names `column`, reaches them all.
  absl::Status Share(const World& world, const std::string& column);

  // These hold after Share.
  int SharedNumber(int own) const { return values_[own].shared; }
  // All own numbers, sorted by value: numbers first, and then texts.
  std::vector<int> Sorted() const;
  // As valid UTF-8.
  std::string Text(int own) const;
  size_t size() const { return values_.size(); }

 private:
  struct Value {
    std::string text;
    int shared = -1;
  };

  int FindOrAdd(const std::string& text);

  std::vector<Value> values_;
  std::unordered_map<std::string, int> own_numbers_;
  size_t shared_count_ = 0;
};

}  // namespace shoal
