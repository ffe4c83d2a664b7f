// Which kernel each operation should run. Any thread may call any method.
#pragma once

#include <compare>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// Stands for whichever kernel the operation picks by itself.
inline constexpr std::string_view kDefaultKernel = "default";

struct OpKey {
  std::string op;
  std::string params;  // Shape, types, strides and epilogue, without a comma.

  auto operator<=>(const OpKey&) const = default;  // NOLINT: clang-tidy 14 sees a null pointer.
};

struct TuningEntry {
  OpKey key;
  std::string kernel;
  std::optional<double> ms;

  bool operator==(const TuningEntry&) const = default;
};

class ResultsTable {
 public:
  std::optional<TuningEntry> Find(const OpKey& key) const;
  // An existing entry wins. Returns whether this one was new.
  bool Add(const TuningEntry& entry);
  // Returns whether there was one.
  bool Delete(const OpKey& key);
  // Adds each, and returns how many were new.
  int Merge(const std::vector<TuningEntry>& entries);
  // Sorted by key.
  std::vector<TuningEntry> Entries() const;

 private:
  mutable std::mutex mutex_;
  std::map<OpKey, TuningEntry> entries_;
};

}  // namespace shoal
