// Draws a step's negatives, and turns them into rows. All are steps of a KeyOp.
//
// Without keys, each negative is a uniform row of the table. With keys, rows differ from run to
// run, so the draw goes by the keys alone: each key in use hashes to one of the negatives, and the
// greatest hash wins it. A negative that no key hashed to repeats a uniformly chosen other. A
// maximum knows no order, so neither threads nor shards change the result.
#pragma once

#include <cmath>

#include "kernels/keyed/find_keys.h"

namespace shoal {

// The inverse of Mix.
SHOAL_HOST_DEVICE constexpr uint64_t Unmix(uint64_t x) {
  x = (x ^ (x >> 31) ^ (x >> 62)) * 0x319642b2d24d8ec3;
  x = (x ^ (x >> 27) ^ (x >> 54)) * 0x96de1b173f119089;
  return (x ^ (x >> 30) ^ (x >> 60)) - 0x9e3779b97f4a7c15;
}
static_assert(Unmix(Mix(0)) == 0 && Unmix(Mix(0xfedcba9876543210)) == 0xfedcba9876543210);

// One task's negatives in one step. An offer is the hash of a key, or 0 for none.
struct NegativeDraw {
  uint64_t seed = 0;  // It mixes the run's seed with the task's name.
  const int64_t* step = nullptr;
  int32_t count = 0;
  uint64_t* ids = nullptr;  // By negative, as are the biases.
  float* biases = nullptr;

  SHOAL_HOST_DEVICE uint64_t salt() const { return RandomBits(seed, *step); }
};

// Runs after the step's admissions, which have moved the clock on to that step. It notes no use.
struct OfferKeys {
  static constexpr int32_t kLanes = 256;  // So many visits share a partition.

  NegativeDraw draw;
  KeyedView table;
  uint64_t* offers = nullptr;  // By negative; they start at 0.

  SHOAL_HOST_DEVICE int32_t count() const { return table.partition_count * kLanes; }
  SHOAL_HOST_DEVICE void Visit(int32_t i) const {
    const int32_t filled = table.partitions[i / kLanes].filled;
    const KeyRecord* records = table.records + i / kLanes * kPartitionRows;
    const uint64_t salt = draw.salt();
    const uint32_t now = *table.clock;
    for (int32_t row = i % kLanes; row < filled; row += kLanes) {
      const KeyRecord record = FindKeys::Read(records + row);
      if (!table.IsAlive(record.used_at, now)) continue;
      const uint64_t offer = Mix(record.key ^ salt);
      atomic::Raise(offers + PlaceOfKey(offer, draw.count), offer);
    }
  }
};

// Leaves the greatest of the shards' offers in those of the first.
struct MergeOffers {
  int32_t negatives = 0;
  int32_t shards = 0;
  uint64_t* offers = nullptr;  // [shard][negative]
  int32_t* won = nullptr;      // By negative: 1 if it has an offer.

  SHOAL_HOST_DEVICE int32_t count() const { return negatives; }
  SHOAL_HOST_DEVICE void Visit(int32_t i) const {
    uint64_t best = 0;
    for (int64_t shard = 0; shard < shards; ++shard) {
      const uint64_t offer = offers[shard * negatives + i];
      best = offer > best ? offer : best;
    }
    offers[i] = best;
    won[i] = best != 0 ? 1 : 0;
  }
};

// Writes the draw's ids and biases.
struct ChooseNegatives {
  NegativeDraw draw;
  int64_t table_rows = 0;
  const uint64_t* offers = nullptr;     // Merged; null for a table without keys.
  const int32_t* won_before = nullptr;  // The complete prefix sums of MergeOffers::won.

  SHOAL_HOST_DEVICE int32_t count() const { return draw.count; }
  SHOAL_HOST_DEVICE void Visit(int32_t i) const {
    const uint64_t bits = RandomBits(draw.salt(), i);
    const bool empty = offers != nullptr && won_before[draw.count] == 0;
    draw.biases[i] = empty ? -INFINITY : 0.0F;
    if (offers == nullptr || empty) {
      draw.ids[i] = empty ? 0 : PlaceOfKey(bits, table_rows);
      return;
    }
    const int32_t source = offers[i] != 0 ? i : Won(PlaceOfKey(bits, won_before[draw.count]));
    draw.ids[i] = Unmix(offers[source]) ^ draw.salt();
  }

  // The negative that has an offer, and so many others with one before it.
  SHOAL_HOST_DEVICE int32_t Won(int64_t earlier) const {
    int32_t index = 0;
    for (int32_t past = draw.count; past - index > 1;) {
      const int32_t middle = (index + past) / 2;
      (won_before[middle] <= earlier ? index : past) = middle;
    }
    return index;
  }
};

// Gives the ids of a feature with IdRole::kDrawn their rows, or none if another shard has them.
struct PlaceNegatives {
  NegativeDraw draw;
  ResolveIds resolved;  // Already run, and not yet grouped.
  int32_t feature = 0;
  KeyedView index;  // The key index of the feature's shard.

  SHOAL_HOST_DEVICE int32_t count() const {
    return *resolved.bad_mark == kBadLengths ? 0 : draw.count;
  }
  SHOAL_HOST_DEVICE void Visit(int32_t i) const {
    const TableView& table = resolved.bags.tables[resolved.bags.features[feature].table];
    const int32_t position = resolved.bags.FirstIdOf(feature) + i;
    const uint64_t id = draw.ids[i];
    int64_t row = static_cast<int64_t>(id) - table.first_row;
    if (table.keyed) {
      row = draw.biases[i] == 0 ? RowOf(id) : -1;
      // The update's rounding noise follows this.
      static_cast<uint64_t*>(const_cast<void*>(resolved.ids))[position] = id;
    }
    resolved.SetRow(table, 0, position, row >= 0 && row < table.rows ? row : table.rows);
  }

  SHOAL_HOST_DEVICE int64_t RowOf(uint64_t key) const {
    const int64_t place = index.PlaceOf(key);
    if (place < 0 || place >= index.rows) return -1;
    const int64_t before_first = index.PartitionAt(place) * kPartitionRows - 1;
    for (uint32_t link = index.chains[place] & ChainHead::kLinkMask; link != 0;) {
      const KeyRecord record = FindKeys::Read(index.records + before_first + link);
      if (record.key == key) return before_first + link;
      link = record.next;
    }
    return -1;
  }
};

}  // namespace shoal
