// Turns the keys of a batch into rows, after ResolveIds has left them without an address.
//
// FindKeys is all that a scored batch needs. In a training batch it also lists the keys without a
// row. ReserveNewcomers and ListNewcomers group those by partition, AdmitKeys gives them rows, and
// ShareNewRows tells their other occurrences. All counts stay on the device, so a graph may hold
// these.
#pragma once

#include "kernels/keyed/atomics.h"
#include "kernels/keyed/key_layout.h"
#include "kernels/tables/resolve_ids.h"

namespace shoal {

// What every operation on a batch's keys works on.
struct KeyWork {
  ResolveIds resolved;
  const KeyedView* tables = nullptr;  // Numbered as Bags::tables.
  uint32_t* clock = nullptr;
  KeyBatch batch;

  SHOAL_HOST_DEVICE uint32_t now() const { return *clock + 1; }
  SHOAL_HOST_DEVICE uint64_t KeyAt(int32_t position) const { return resolved.IdAt(position); }
  SHOAL_HOST_DEVICE int32_t FeatureAt(int32_t position) const {
    return resolved.bag_of[position] / resolved.bags.samples;
  }
  SHOAL_HOST_DEVICE int32_t TableAt(int32_t position) const {
    return resolved.bags.features[FeatureAt(position)].table;
  }
  SHOAL_HOST_DEVICE IdRole RoleAt(int32_t position) const {
    return resolved.bags.features[FeatureAt(position)].role;
  }
  // Adds the occurrences that a position stands for.
  template <typename T>
  SHOAL_HOST_DEVICE void CountAt(int32_t position, T* count) const {
    if (RoleAt(position) == IdRole::kMerged) {
      atomic::Add(count, static_cast<T>(resolved.bags.WeightAt(position)));
    } else {
      atomic::Increment(count);
    }
  }
  SHOAL_HOST_DEVICE KeyPartition& PartitionOf(int32_t position) const {
    const KeyedView& table = tables[TableAt(position)];
    return table.partitions[table.PartitionAt(table.PlaceOf(KeyAt(position)))];
  }
  SHOAL_HOST_DEVICE void SetRow(int32_t position, int64_t row) const {
    const int32_t sample = resolved.bag_of[position] % resolved.bags.samples;
    resolved.SetRow(resolved.bags.tables[TableAt(position)], sample, position, row);
  }
};

// Runs a step: Visit(i) for each i below its count(), in any order and on many threads.
template <typename Step>
struct KeyOp {
  Step step;
  int64_t most = 0;  // The count to size a GPU's launch for. A greater one only takes longer.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

struct FindKeys {
  KeyWork work;
  ScoredIds* scored = nullptr;  // By feature; null for a training batch.

  SHOAL_HOST_DEVICE int32_t count() const {
    const Bags& bags = work.resolved.bags;
    if (*work.resolved.bad_mark == kBadLengths) return 0;
    return bags.offsets[int64_t{bags.feature_count} * bags.samples];
  }

  SHOAL_HOST_DEVICE void Visit(int32_t position) const {
    const int32_t number = work.TableAt(position);
    const KeyedView& table = work.tables[number];
    if (table.records == nullptr || work.RoleAt(position) == IdRole::kDrawn) return;
    // A batch with a bad id updates nothing.
    const bool trains = scored == nullptr && table.trains && *work.resolved.bad_mark == 0;
    const int64_t row = Find(table, work.KeyAt(position), trains);
    if (row >= 0) work.SetRow(position, row);
    if (row < 0 && trains) NoteMiss(number, position);
    if (scored == nullptr) return;
    ScoredIds& counts = scored[work.FeatureAt(position)];
    work.CountAt(position, &counts.ids);
    if (row < 0) work.CountAt(position, &counts.unknown);
  }

  // Returns the key's row or -1, and notes the use of the row if the batch `trains`.
  SHOAL_HOST_DEVICE int64_t Find(const KeyedView& table, uint64_t key, bool trains) const {
    const int64_t place = table.PlaceOf(key);
    const int64_t before_first = table.PartitionAt(place) * kPartitionRows - 1;
    const uint32_t now = work.now();
    for (uint32_t link = table.chains[place] & ChainHead::kLinkMask; link != 0;) {
      KeyRecord* stored = table.records + before_first + link;
      const KeyRecord record = Read(stored);
      if (record.key == key) {
        if (!table.IsAlive(record.used_at, now)) break;
        if (trains && record.used_at != now) atomic::Put(&stored->used_at, now);
        return before_first + link;
      }
      link = record.next;
    }
    return -1;
  }

  SHOAL_HOST_DEVICE static KeyRecord Read(const KeyRecord* record) {
#ifdef __CUDA_ARCH__
    return __builtin_bit_cast(KeyRecord, *reinterpret_cast<const uint4*>(record));  // One load.
#else
    return {record->key, atomic::Peek(&record->used_at), record->next, record->fate};
#endif
  }

  // The first position to bring a key into the hash set speaks for it.
  SHOAL_HOST_DEVICE void NoteMiss(int32_t number, int32_t position) const {
    const KeyBatch& batch = work.batch;
    const uint64_t key = work.KeyAt(position);
    int64_t slot = PlaceOfKey(RandomBits(key, number), batch.speaker_slots);
    int32_t speaker = position;
    for (;; slot = slot + 1 < batch.speaker_slots ? slot + 1 : 0) {
      uint32_t held = atomic::Peek(batch.speakers + slot);
      if (held == 0) held = atomic::CompareAndSwap(batch.speakers + slot, 0, position + 1);
      speaker = held == 0 ? position : static_cast<int32_t>(held - 1);
      if (held == 0 || (work.KeyAt(speaker) == key && work.TableAt(speaker) == number)) break;
    }
    const KeyedView& table = work.tables[number];
    int32_t turn = 0;
    if (speaker == position) {
      const int32_t partition = table.PartitionAt(table.PlaceOf(key));
      turn = atomic::Add(&table.partitions[partition].newcomers, 1);
      if (turn == 0) {
        batch.busy_partitions[atomic::Increment(&batch.counters->busy_partitions)] = {number,
                                                                                      partition};
      }
    }
    if (table.counts != nullptr) work.CountAt(position, batch.occurrences + speaker);
    batch.misses[atomic::Increment(&batch.counters->misses)] = {position, speaker,
                                                                static_cast<uint32_t>(slot), turn};
  }
};

struct ReserveNewcomers {
  KeyWork work;

  SHOAL_HOST_DEVICE int32_t count() const { return work.batch.counters->busy_partitions; }
  SHOAL_HOST_DEVICE void Visit(int32_t i) const {
    const BusyPartition busy = work.batch.busy_partitions[i];
    KeyPartition& partition = work.tables[busy.table].partitions[busy.partition];
    partition.first_newcomer = atomic::Add(&work.batch.counters->newcomers, partition.newcomers);
  }
};

struct ListNewcomers {
  KeyWork work;

  SHOAL_HOST_DEVICE int32_t count() const { return work.batch.counters->misses; }
  SHOAL_HOST_DEVICE void Visit(int32_t i) const {
    const KeyMiss miss = work.batch.misses[i];
    if (miss.position != miss.speaker) return;
    work.batch.speakers[miss.slot] = 0;
    work.batch.newcomers[work.PartitionOf(miss.position).first_newcomer + miss.turn] = {
        work.KeyAt(miss.position), miss.position, Newcomer::kWantsRow};
  }
};

// Also ends the batch's step on the clock.
struct ShareNewRows {
  KeyWork work;

  SHOAL_HOST_DEVICE int32_t count() const { return work.batch.counters->misses + 1; }
  SHOAL_HOST_DEVICE void Visit(int32_t i) const {
    if (i == work.batch.counters->misses) {
      *work.clock += *work.resolved.bad_mark == 0 ? 1 : 0;
      return;
    }
    const KeyMiss miss = work.batch.misses[i];
    if (miss.position == miss.speaker) return;
    const int64_t row = work.resolved.refs[miss.speaker].address();
    if (row != kNoAddress) work.SetRow(miss.position, row);
  }
};

}  // namespace shoal
