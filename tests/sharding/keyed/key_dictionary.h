// Which keys a keyed table holds, worked out with a dictionary and a sort.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "kernels/runtime/random.h"
#include "sharding/table_spec.h"

namespace shoal {

class KeyDictionary {
 public:
  explicit KeyDictionary(TableSpec table) : table_(std::move(table)) {}

  // The library mixes its keys, and then maps them onto the rows in order.
  int64_t PartitionOf(uint64_t key) const {
    const auto row = static_cast<int64_t>(__uint128_t{Mix(key)} * table_.rows >> 64);
    return std::min(row / 4096, Partitions() - 1);
  }

  // One training step. The keys in `early` count as frequent enough. Returns the admitted keys.
  std::vector<uint64_t> Train(const std::vector<uint64_t>& keys,
                              const std::set<uint64_t>& early = {}) {
    ++step_;
    std::map<int64_t, std::set<uint64_t>> wanting;
    for (const uint64_t key : keys) {
      if (Holds(key)) {
        last_use_[key] = step_;
      } else if (++occurrences_[key] >= table_.min_count || early.contains(key)) {
        wanting[PartitionOf(key)].insert(key);
      }
    }
    std::map<int64_t, std::set<std::pair<int64_t, uint64_t>>> by_age;
    for (const auto& [key, used] : last_use_) by_age[PartitionOf(key)].emplace(used, key);
    std::vector<uint64_t> admitted;
    for (const auto& [partition, newcomers] : wanting) {
      auto& held = by_age[partition];
      const int64_t rows = partition + 1 < Partitions() ? 4096 : table_.rows - 4096 * partition;
      for (const uint64_t key : newcomers) {
        if (std::ssize(held) == rows && held.begin()->first >= step_ - 3) {
          ++counts_.refused;
          continue;
        }
        if (std::ssize(held) == rows) {
          last_use_.erase(held.extract(held.begin()).value().second);
          ++counts_.evicted;
        }
        held.emplace(last_use_[key] = step_, key);
        admitted.push_back(key);
        admitted_early_ += occurrences_[key] < table_.min_count ? 1 : 0;
        occurrences_[key] = table_.min_count;
      }
    }
    std::erase_if(last_use_, [&](const auto& entry) {
      return table_.ttl_steps && step_ - entry.second >= *table_.ttl_steps;
    });
    counts_.admitted += std::ssize(admitted);
    counts_.keys = std::ssize(last_use_);
    return admitted;
  }

  bool Holds(uint64_t key) const { return last_use_.contains(key); }
  std::map<uint64_t, int64_t> IdleSteps() const {
    std::map<uint64_t, int64_t> idle;
    for (const auto& [key, used] : last_use_) idle[key] = step_ - used;
    return idle;
  }
  const KeyCounts& counts() const { return counts_; }
  int64_t admitted_early() const { return admitted_early_; }

 private:
  int64_t Partitions() const { return std::max<int64_t>(1, table_.rows / 4096); }

  TableSpec table_;
  int64_t step_ = 0;
  std::map<uint64_t, int64_t> last_use_;
  std::map<uint64_t, int64_t> occurrences_;
  KeyCounts counts_;
  int64_t admitted_early_ = 0;
};

}  // namespace shoal
