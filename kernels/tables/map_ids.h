// What the readers do to a batch of files, for one whose integer ids are already on the device.
#pragma once

#include <cstdint>

#include "kernels/jagged/jagged_elements.h"
#include "kernels/keyed/atomics.h"
#include "kernels/tables/decimal_hash.h"

namespace shoal {

// How the ids of one feature find their rows, and the row shards that those are in.
struct IdRule {
  enum Kind : int32_t { kIndex, kModulo, kHash, kKey };

  Kind kind = kIndex;
  int64_t rows = 0;
  int64_t shard_rows = 0;
  int32_t shards = 0;  // 0 unless the table is cut by row.
  int32_t first_bucket = 0;

  SHOAL_HOST_DEVICE int64_t Map(int64_t id) const {
    if (kind == kIndex) return id;
    if (kind == kModulo) return (id % rows + rows) % rows;
    const uint64_t hash = DecimalHash::Of(id);
    return static_cast<int64_t>(kind == kKey ? hash : hash % static_cast<uint64_t>(rows));
  }
  SHOAL_HOST_DEVICE int64_t ShardOf(int64_t mapped) const {
    return kind == kKey ? ShardOfKey(mapped, rows, shard_rows, shards) : mapped / shard_rows;
  }
};

// Writes each id's row or key. Offsets that are unsound give wrong rows, but no access out of
// bounds.
struct MapIds {
  const IdRule* rules = nullptr;  // By feature.
  int32_t features = 0;
  int32_t samples = 0;
  BagsIn input;
  int32_t id_count = 0;
  BagsOut output;  // Only its ids and any weights are written.

  SHOAL_HOST_DEVICE int64_t count() const { return id_count; }
  SHOAL_HOST_DEVICE void Visit(int64_t position) const {
    int32_t feature = 0;
    for (int32_t end = features; feature + 1 < end;) {
      const int32_t middle = (feature + end) / 2;
      (input.offsets[int64_t{middle} * samples] <= position ? feature : end) = middle;
    }
    WeightedId value = ReadId(input, position);
    value.id = rules[feature].Map(value.id);
    WriteId(output, position, value);
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Checks mapped ids before they travel, and counts them in the order of Batch::Counts.
struct CountIds {
  static constexpr uint64_t kUnsoundLengths = UINT64_MAX;

  MapIds mapped;  // Already run, into 64-bit ids.
  int32_t buckets = 0;
  int32_t* counts = nullptr;  // They start at 0.
  // Starts at 0. Becomes id_count minus the position of the first id out of range, or else the
  // constant above.
  uint64_t* bad_mark = nullptr;

  SHOAL_HOST_DEVICE int64_t count() const { return int64_t{mapped.features} * mapped.samples; }
  SHOAL_HOST_DEVICE void Visit(int64_t bag) const {
    const int32_t* offsets = mapped.input.offsets;
    const int32_t begin = offsets[bag];
    const int32_t end = offsets[bag + 1];
    if (begin < 0 || begin > end || end > mapped.id_count ||
        (bag + 1 == count() && end != mapped.id_count)) {
      return atomic::Raise(bad_mark, kUnsoundLengths);
    }
    const int64_t feature = bag / mapped.samples;
    if (bag % mapped.samples == 0) counts[feature] = offsets[bag + mapped.samples] - begin;
    const IdRule rule = mapped.rules[feature];
    const auto* ids = static_cast<const int64_t*>(mapped.output.ids);
    for (int32_t i = begin; i < end && rule.kind != IdRule::kKey; ++i) {
      if (ids[i] < 0 || ids[i] >= rule.rows) return atomic::Raise(bad_mark, mapped.id_count - i);
    }
    // A word marks the shards that the bag has reached, so they are taken 64 at a time.
    for (int32_t first = 0; first < rule.shards; first += 64) {
      int32_t* id_counts = counts + mapped.features + rule.first_bucket + first;
      uint64_t reached = 0;
      for (int32_t i = begin; i < end; ++i) {
        const int64_t shard = rule.ShardOf(ids[i]) - first;
        if (shard < 0 || shard >= 64) continue;
        atomic::Increment(id_counts + shard);
        if ((reached >> shard & 1) == 0) atomic::Increment(id_counts + buckets + shard);
        reached |= uint64_t{1} << shard;
      }
    }
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
