#include "kernels/tuning/results_table.h"

namespace shoal {

std::optional<TuningEntry> ResultsTable::Find(const OpKey& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  return found->second;
}

bool ResultsTable::Add(const TuningEntry& entry) { return Merge({entry}) > 0; }

bool ResultsTable::Delete(const OpKey& key) {
  const std::lock_guard lock(mutex_);
  return entries_.erase(key) > 0;
}

int ResultsTable::Merge(const std::vector<TuningEntry>& entries) {
  const std::lock_guard lock(mutex_);
  int added = 0;
  for (const TuningEntry& entry : entries) {
    if (entries_.try_emplace(entry.key, entry).second) ++added;
  }
  return added;
}

std::vector<TuningEntry> ResultsTable::Entries() const {
  const std::lock_guard lock(mutex_);
  std::vector<TuningEntry> entries;
  entries.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) entries.push_back(entry);
  return entries;
}

}  // namespace shoal
