#include "engine/telemetry/key_probe.h"

#include <algorithm>
#include <utility>

#include "kernels/keyed/count_keys.h"

namespace shoal {
namespace {

constexpr std::chrono::seconds kShortestKeyPeriod(2);
// Reading a record takes a few nanoseconds at most, so counting stays near 1% of the time.
constexpr std::chrono::nanoseconds kPeriodPerRecord(200);

}  // namespace

absl::Status KeyProbe::Open(const Config& config, Device& device, Stream& steps,
                            std::vector<KeyedShard> shards, bool counts_keys) {
  config_ = &config;
  stream_ = &steps;
  shards_ = std::move(shards);
  std::erase_if(shards_, [&](const KeyedShard& shard) {
    return std::cmp_greater_equal(shard.table, config.own_tables());
  });
  std::ranges::stable_sort(shards_, {}, &KeyedShard::table);
  int64_t records = 0;
  for (const KeyedShard& shard : shards_) {
    if (counts_keys && shard.index.ttl_steps != kNeverExpires) records += shard.index.rows;
  }
  period_ = std::max<Clock::duration>(kShortestKeyPeriod, records * kPeriodPerRecord);
  SHOAL_RETURN_IF_ERROR(counted_.Allocate(device, counts_keys ? std::ssize(shards_) : 0));
  return copies_.Allocate(device, std::ssize(shards_), Memory::kStaging);
}

void KeyProbe::Submitting(int64_t step, Clock::time_point now) {
  if (shards_.empty() || copied_before_ || now < due_) return;
  for (int64_t i = 0; i < copies_.size(); ++i) {
    const KeyCounts* counts = shards_[i].index.totals;
    if (counted_.size() > 0) {
      stream_->Launch(CountKeys{shards_[i].index, counted_.data() + i});
      counts = counted_.data() + i;
    }
    stream_->Copy(copies_.data() + i, counts, 1);
  }
  copied_before_ = step;
  due_ = now + period_;
}

void KeyProbe::Finished(int64_t step, std::shared_ptr<const std::vector<KeyReadings>>& tables) {
  if (!copied_before_ || step < *copied_before_) return;
  copied_before_.reset();
  std::vector<KeyReadings> sums;
  for (int64_t i = 0; i < copies_.size(); ++i) {
    const int table = shards_[i].table;
    if (sums.empty() || sums.back().table != table) {
      sums.push_back({.table = table, .name = config_->tables[table].name});
    }
    sums.back().rows += shards_[i].index.rows;
    sums.back().counts += copies_.data()[i];
  }
  tables = std::make_shared<const std::vector<KeyReadings>>(std::move(sums));
}

}  // namespace shoal
