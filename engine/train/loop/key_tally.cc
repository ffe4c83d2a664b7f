#include "engine/train/loop/key_tally.h"

#include <bit>
#include <string>

namespace shoal {
namespace {

// The index remembers an evicted key until about `rows` others have gone, so it sees only the
// quickest returns: 2% of the evictions if 50 times `rows` ids are equally frequent. One new key
// in 32,768 is mistaken for one that returns.
constexpr double kNotableReturns = 0.02;
constexpr int64_t kFewestReturns = 10;

constexpr int64_t kFirstGlance = 64;
constexpr int64_t kMostStepsBetweenGlances = 1024;

// It has no counts in it, since those of a glance depend on timing. Empty if all is well.
std::string WarningOfLosses(const TableSpec& table, const KeyCounts& counts) {
  const bool thrashes =
      counts.returned >= kFewestReturns &&
      static_cast<double>(counts.returned) >= kNotableReturns * static_cast<double>(counts.evicted);
  if (counts.refused == 0 && !thrashes) return "";
  return Cat("table '", table.name, "' ",
             counts.refused > 0
                 ? "has refused ids a row, because the rows that it could evict were still in use"
                 : "evicts ids that are still in demand, which lose what they had learned",
             "; raise its rows (now ", table.rows, "), or raise its min_count (now ",
             table.min_count, ") so that rare ids take none");
}

}  // namespace

KeyTally::KeyTally(const Config& config, const World& world, Model& model, Reporter& reporter)
    : config_(config), world_(world), model_(model), reporter_(reporter) {
  for (size_t i = 0; i < config.own_tables(); ++i) {
    if (config.tables[i].keyed) tables_.push_back(i);
  }
  unwarned_ = tables_;
}

absl::Status KeyTally::Start(RunState& state) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<KeyCounts> counts, model_.ReadKeyCounts());
  before_.resize(counts.size());
  at_start_ = counts;
  for (const size_t i : tables_) {
    KeyTotals& totals = state.keyed_tables[config_.tables[i].name];
    totals.keys = counts[i].keys;
    before_[i] = totals;
  }
  return absl::OkStatus();
}

absl::Status KeyTally::Update(RunState& state) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<KeyCounts> counts, model_.ReadKeyCounts());
  for (const size_t i : tables_) {
    const KeyTotals& before = before_[i];
    KeyCounts since = counts[i];
    since.admitted -= at_start_[i].admitted;
    since.evicted -= at_start_[i].evicted;
    since.refused -= at_start_[i].refused;
    // A key that had a row, and was neither evicted nor has one now, has expired.
    const int64_t expired = before.keys + since.admitted - since.evicted - since.keys;
    state.keyed_tables[config_.tables[i].name] = {.keys = since.keys,
                                                  .admitted = before.admitted + since.admitted,
                                                  .evicted = before.evicted + since.evicted,
                                                  .expired = before.expired + expired,
                                                  .refused = before.refused + since.refused};
  }
  WarnOfLosses(counts);
  return absl::OkStatus();
}

void KeyTally::Glance(int64_t step, const std::vector<KeyReadings>* own) {
  const bool due = step >= kFirstGlance && (std::has_single_bit(static_cast<uint64_t>(step)) ||
                                            step % kMostStepsBetweenGlances == 0);
  if (!due || unwarned_.empty()) return;
  std::vector<KeyCounts> counts(config_.own_tables());
  if (own != nullptr) {
    for (const KeyReadings& readings : *own) counts[readings.table] = readings.counts;
  }
  const std::vector<KeyCounts> all = world_.AllGather(std::span<const KeyCounts>(counts));
  counts.assign(counts.size(), {});
  for (size_t i = 0; i < all.size(); ++i) counts[i % counts.size()] += all[i];
  WarnOfLosses(counts);
}

void KeyTally::WarnOfLosses(std::span<const KeyCounts> counts) {
  std::erase_if(unwarned_, [&](size_t i) {
    const std::string warning = WarningOfLosses(config_.tables[i], counts[i]);
    if (!warning.empty()) reporter_.Warn(warning);
    return !warning.empty();
  });
}

}  // namespace shoal
