// Gives rows to the new keys of a batch. A team serves one partition at a time.
//
// Keys whose count has reached min_count first take the rows that were never used, and then those
// that have been idle longest, ties by key. An expired row is among the oldest, so it needs no
// sweep of its own. If rows run out, the least keys get them and the others are refused for this
// step.
#pragma once

#include "kernels/keyed/find_keys.h"
#include "kernels/keyed/team.h"

namespace shoal {

struct AdmitKeys {
  KeyWork work;
  int64_t most_partitions = 0;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

class PartitionAdmitter {
 public:
  struct Shared {
    Team::Shared team;
    __uint128_t orders[KeyPartition::kQueueRows];
    uint16_t rows[KeyPartition::kQueueRows];
  };

  SHOAL_HOST_DEVICE PartitionAdmitter(const KeyWork& work, BusyPartition busy, int lane, int lanes,
                                      Shared& shared)
      : work_(work),
        table_(work.tables[busy.table]),
        partition_(table_.partitions[busy.partition]),
        team_{lane, lanes, &shared.team},
        shared_(shared),
        first_row_(busy.partition * kPartitionRows),
        records_(table_.records + first_row_),
        rows_(table_.RowsOf(busy.partition)),
        newcomers_(work.batch.newcomers + partition_.first_newcomer),
        count_(partition_.newcomers),
        now_(work.now()) {}

  SHOAL_HOST_DEVICE void Run() const {
    const int32_t wanted = table_.counts != nullptr ? CountOccurrences() : count_;
    const int32_t filled = partition_.filled;
    const int32_t unused = Least(wanted, rows_ - filled);
    for (int32_t i = team_.lane; i < unused; i += team_.lanes) {
      newcomers_[i].spare_row = static_cast<uint16_t>(filled + i);
    }
    const int32_t spare = FreeOldestRows(filled, unused, wanted);
    Team::Sync();
    if (spare > 0) {
      Unlink(unused, spare);
      Admit(spare, wanted);
    }
    if (team_.lane != 0) return;
    partition_.filled = filled + unused;
    partition_.newcomers = 0;
    if (spare > 0) atomic::Add(&table_.totals->admitted, spare);
    if (spare < wanted) atomic::Add(&table_.totals->refused, wanted - spare);
  }

 private:
  static constexpr __uint128_t kDoesNotCompete = ~__uint128_t{0};

  SHOAL_HOST_DEVICE static int32_t Least(int32_t a, int32_t b) { return a < b ? a : b; }
  SHOAL_HOST_DEVICE uint32_t* ChainOf(uint64_t key) const {
    return table_.chains + table_.PlaceOf(key);
  }

  // Adds the batch's occurrences to the sketch. Returns how many keys have reached min_count. All
  // counts are read before any is raised, so the order of the keys does not matter.
  SHOAL_HOST_DEVICE int32_t CountOccurrences() const {
    const PackedCounters counters(table_.min_count);
    const int32_t wanted = team_.Count(count_, [&](int32_t i, const auto& ticket) {
      Newcomer& newcomer = newcomers_[i];
      const CountCell cell = table_.counts[table_.PlaceOf(newcomer.key)];
      uint32_t before = table_.min_count;
      for (int word = 0; word < CountCell::kWords; ++word) {
        const uint32_t own =
            counters.Get(cell.words[word], CountCell::ChoiceOf(newcomer.key, word));
        before = own < before ? own : before;
      }
      int32_t& count = work_.batch.occurrences[newcomer.position];
      count += static_cast<int32_t>(before);
      if (static_cast<uint32_t>(count) >= table_.min_count) {
        ticket();
      } else {
        newcomer.state = Newcomer::kTooRare;
      }
    });
    for (int32_t i = team_.lane; i < count_; i += team_.lanes) {
      const uint64_t key = newcomers_[i].key;
      int32_t& occurrences = work_.batch.occurrences[newcomers_[i].position];
      const uint32_t count = occurrences;
      occurrences = 0;
      for (int word = 0; word < CountCell::kWords; ++word) {
        atomic::Update(table_.counts[table_.PlaceOf(key)].words + word, [&](uint32_t held) {
          return counters.Raise(held, CountCell::ChoiceOf(key, word), count);
        });
      }
    }
    return wanted;
  }

  // Adds old rows to the `spare` ones, until there are `wanted` or none is left. Returns the total.
  SHOAL_HOST_DEVICE int32_t FreeOldestRows(int32_t filled, int32_t spare, int32_t wanted) const {
    if (spare == wanted) return spare;
    int32_t begin = partition_.queue_begin;
    int32_t end = partition_.queue_end;
    uint32_t queued_at = partition_.queued_at;
    while (spare < wanted) {
      if (begin == end) {
        begin = 0;
        end = RefillQueue(filled);
        queued_at = now_;
        if (end == 0) break;
      }
      const int32_t turns = Least(wanted - spare, end - begin);
      spare += team_.Count(turns, [&](int32_t i, const auto& ticket) {
        const uint16_t row = partition_.queue[begin + i];
        KeyRecord& record = records_[row];
        if (now_ - record.used_at <= now_ - queued_at) return;
        const bool alive = table_.IsAlive(record.used_at, now_);
        if (alive) atomic::Increment(&table_.totals->evicted);
        record.fate = alive ? KeyRecord::kEvicted : KeyRecord::kExpired;
        record.used_at = now_;
        newcomers_[spare + ticket()].spare_row = row;
      });
      begin += turns;
    }
    Team::Sync();
    if (team_.lane == 0) {
      partition_.queue_begin = static_cast<uint16_t>(begin);
      partition_.queue_end = static_cast<uint16_t>(end);
      partition_.queued_at = queued_at;
    }
    return spare;
  }

  // Queues the oldest of the rows that may be taken. Returns how many.
  SHOAL_HOST_DEVICE int32_t RefillQueue(int32_t filled) const {
    constexpr int32_t kMost = KeyPartition::kQueueRows;
    const uint32_t kept = table_.ttl_steps < kProtectedSteps ? table_.ttl_steps : kProtectedSteps;
    const uint32_t longest =
        team_.Greatest(filled, [&](int32_t row) { return now_ - records_[row].used_at; });
    if (longest <= kept) return 0;
    const auto order = [&](int32_t row) {
      const KeyRecord record = FindKeys::Read(records_ + row);
      return __uint128_t{longest - (now_ - record.used_at)} << 64 | record.key;
    };
    const __uint128_t bound = team_.BoundOfFirst(filled, kMost / 2, kMost,
                                                 (__uint128_t{longest - kept} << 64) - 1, order);
    const int32_t count = team_.Count(filled, [&](int32_t row, const auto& ticket) {
      const __uint128_t own = order(row);
      if (own > bound) return;
      const int32_t i = ticket();
      shared_.orders[i] = own;
      shared_.rows[i] = static_cast<uint16_t>(row);
    });
    for (int32_t i = team_.lane; i < count; i += team_.lanes) {
      int32_t turn = 0;
      for (int32_t j = 0; j < count; ++j) turn += shared_.orders[j] < shared_.orders[i] ? 1 : 0;
      partition_.queue[turn] = shared_.rows[i];
    }
    return count;
  }

  // Takes the freed rows out of their chains. An expired key that comes back must not meet its old
  // record, so with a ttl the newcomers' chains are pruned too.
  SHOAL_HOST_DEVICE void Unlink(int32_t first_freed, int32_t end_freed) const {
    for (int32_t i = first_freed + team_.lane; i < end_freed; i += team_.lanes) {
      Prune(ChainOf(records_[newcomers_[i].spare_row].key));
    }
    if (table_.ttl_steps != kNeverExpires) {
      for (int32_t i = team_.lane; i < count_; i += team_.lanes) Prune(ChainOf(newcomers_[i].key));
    }
  }

  // A lane takes the chain out of its head, and puts back the records that stay. Another lane that
  // finds the head empty meanwhile has nothing left to do.
  SHOAL_HOST_DEVICE void Prune(uint32_t* chain) const {
    constexpr uint32_t kLink = ChainHead::kLinkMask;
    const uint32_t head = atomic::Update(chain, [](uint32_t held) { return held & ~kLink; });
    if ((head & kLink) == 0) return;
    Team::Fence();
    uint32_t first = 0;
    uint32_t last = 0;
    uint32_t evicted = 0;
    for (uint32_t link = head & kLink; link != 0;) {
      const KeyRecord record = FindKeys::Read(records_ + link - 1);
      if (record.fate == KeyRecord::kEvicted) {
        const uint32_t fingerprint = ChainHead::Fingerprint(record.key);
        evicted = fingerprint > evicted ? fingerprint : evicted;
      } else if (record.fate == KeyRecord::kStays && table_.IsAlive(record.used_at, now_)) {
        if (last != 0) records_[last - 1].next = static_cast<uint16_t>(link);
        first = last == 0 ? link : first;
        last = link;
      }
      link = record.next;
    }
    if (last != 0) records_[last - 1].next = 0;
    Team::Fence();
    const uint32_t pruned = (evicted != 0 ? evicted : head & ~kLink) | first;
    atomic::Update(chain, [&](uint32_t /*held*/) { return pruned; });
  }

  // Gives the spare rows to the least of the keys that want one.
  SHOAL_HOST_DEVICE void Admit(int32_t spare, int32_t wanted) const {
    const auto order = [&](int32_t i) {
      return newcomers_[i].state == Newcomer::kWantsRow ? newcomers_[i].key : kDoesNotCompete;
    };
    const __uint128_t bound =
        spare < wanted ? team_.BoundOfFirst(count_, spare, spare, UINT64_MAX, order) : UINT64_MAX;
    team_.Count(count_, [&](int32_t i, const auto& ticket) {
      if (order(i) > bound) return;
      const uint64_t key = newcomers_[i].key;
      const uint32_t row = newcomers_[ticket()].spare_row;
      const uint32_t head = atomic::Update(
          ChainOf(key), [&](uint32_t held) { return (held & ~ChainHead::kLinkMask) | (row + 1); });
      records_[row] = {key, now_, static_cast<uint16_t>(head), KeyRecord::kStays};
      if ((head & ~ChainHead::kLinkMask) == ChainHead::Fingerprint(key)) {
        atomic::Increment(&table_.totals->returned);
      }
      newcomers_[i].state = Newcomer::kAdmitted;
      work_.SetRow(newcomers_[i].position, first_row_ + row);
    });
  }

  const KeyWork& work_;
  const KeyedView& table_;
  KeyPartition& partition_;
  const Team team_;
  Shared& shared_;
  const int64_t first_row_;
  KeyRecord* const records_;
  const int32_t rows_;
  Newcomer* const newcomers_;
  const int32_t count_;
  const uint32_t now_;
};

}  // namespace shoal
