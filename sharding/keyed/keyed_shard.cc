#include "sharding/keyed/keyed_shard.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

#include "kernels/keyed/count_keys.h"
#include "kernels/runtime/buffer.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

constexpr int32_t kPartitionsAtOnce = 256;

// Neighbouring partitions that go through a bounded buffer together.
struct PartitionRun {
  int32_t first;
  int32_t count;
  int64_t first_row;
  int64_t rows;
};

std::vector<PartitionRun> RunsOf(const KeyedView& index) {
  std::vector<PartitionRun> runs;
  for (int32_t first = 0; first < index.partition_count; first += kPartitionsAtOnce) {
    const int32_t count = std::min(kPartitionsAtOnce, index.partition_count - first);
    runs.push_back({first, count, first * kPartitionRows,
                    (count - 1) * kPartitionRows + index.RowsOf(first + count - 1)});
  }
  return runs;
}

// The first wait is for a copy within the host, which may not wait its turn.
template <typename T>
absl::Status CopyNow(Stream& stream, T* to, const T* from, int64_t count) {
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  stream.Copy(to, from, count);
  return stream.Synchronize();
}

uint64_t LastKeyAt(int64_t place, int64_t places) {
  return place + 1 == places ? UINT64_MAX : FirstKeyAt(place + 1, places) - 1;
}

// The numbers of the keys that may get a row, partition after partition.
struct KeysByPartition {
  KeysByPartition(const KeyedView& index, std::span<const uint64_t> keys,
                  std::span<const uint32_t> idle_steps)
      : starts(index.partition_count + 1) {
    const auto each = [&](const auto& visit) {
      for (size_t i = 0; i < keys.size(); ++i) {
        const int64_t place = index.PlaceOf(keys[i]);
        const bool expired = index.ttl_steps != kNeverExpires && idle_steps[i] >= index.ttl_steps;
        if (place >= 0 && place < index.rows && !expired) visit(index.PartitionAt(place), i);
      }
    };
    each([&](int32_t partition, size_t /*i*/) { ++starts[partition + 1]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    numbers.resize(starts.back());
    std::vector<int64_t> next = starts;
    each([&](int32_t partition, size_t i) { numbers[next[partition]++] = i; });
  }

  std::span<size_t> Of(int32_t partition) {
    return {numbers.data() + starts[partition], numbers.data() + starts[partition + 1]};
  }

  std::vector<int64_t> starts;
  std::vector<size_t> numbers;
};

// Returns `cell` with no counter below that of `words`, whose counters may have another width.
CountCell Raised(CountCell cell, PackedCounters own, const uint32_t* words, PackedCounters given) {
  for (int word = 0; word < CountCell::kWords; ++word) {
    for (uint32_t choice = 0; choice < CountCell::kChoices; ++choice) {
      cell.words[word] = own.Raise(cell.words[word], choice, given.Get(words[word], choice));
    }
  }
  return cell;
}

}  // namespace

absl::Status CheckSketch(const IdSketch& sketch) {
  const std::vector<int64_t>& places = sketch.places;
  const bool sound =
      sketch.words.size() == places.size() * CountCell::kWords &&
      std::ranges::adjacent_find(places, std::greater_equal()) == places.end() &&
      (places.empty() || (places.front() >= 0 && places.back() < sketch.rows &&
                          sketch.min_count >= 1 && sketch.min_count <= kMaxMinCount));
  if (sound) return absl::OkStatus();
  return BadInput("the counts of ids need rising places below ", sketch.rows, ", with ",
                  CountCell::kWords, " words each");
}

uint64_t KeyedShard::first_key() const { return FirstKeyAt(index.first_row, index.table_rows); }

uint64_t KeyedShard::last_key() const {
  return LastKeyAt(index.first_row + index.rows - 1, index.table_rows);
}

absl::StatusOr<HeldKeys> KeyedShard::ReadKeys(Stream& stream) const {
  uint32_t clock = 0;
  SHOAL_RETURN_IF_ERROR(CopyNow(stream, &clock, index.clock, 1));
  HeldKeys held;
  for (const PartitionRun& run : RunsOf(index)) {
    std::vector<KeyPartition> partitions(run.count);
    SHOAL_RETURN_IF_ERROR(
        CopyNow(stream, partitions.data(), index.partitions + run.first, run.count));
    if (std::ranges::all_of(partitions, std::logical_not(), &KeyPartition::filled)) continue;
    std::vector<KeyRecord> records(run.rows);
    SHOAL_RETURN_IF_ERROR(CopyNow(stream, records.data(), index.records + run.first_row, run.rows));
    std::vector<std::vector<int64_t>> sorted(run.count);
    ParallelFor(run.count, kPartitionRows, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        for (int64_t row = i * kPartitionRows, left = partitions[i].filled; left-- > 0; ++row) {
          if (index.IsAlive(records[row].used_at, clock + 1)) sorted[i].push_back(row);
        }
        std::ranges::sort(sorted[i], {}, [&](int64_t row) { return records[row].key; });
      }
    });
    for (const std::vector<int64_t>& rows : sorted) {
      for (const int64_t row : rows) {
        held.keys.push_back(records[row].key);
        held.idle_steps.push_back(clock - records[row].used_at);
        held.rows.push_back(run.first_row + row);
      }
    }
  }
  return held;
}

absl::StatusOr<std::vector<int64_t>> KeyedShard::ReplaceKeys(
    Stream& stream, std::span<const uint64_t> keys, std::span<const uint32_t> idle_steps) const {
  if (idle_steps.size() != keys.size()) {
    return BadInput(keys.size(), " keys need as many idle steps, not ", idle_steps.size());
  }
  KeysByPartition grouped(index, keys, idle_steps);
  const auto key_of = [&](size_t i) { return keys[i]; };
  for (int32_t partition = 0; partition < index.partition_count; ++partition) {
    const std::span<size_t> own = grouped.Of(partition);
    if (!std::ranges::is_sorted(own, {}, key_of)) std::ranges::sort(own, {}, key_of);
    const auto twice = std::ranges::adjacent_find(own, {}, key_of);
    if (twice != own.end()) return BadInput("the key ", keys[*twice], " is given twice");
  }

  uint32_t clock = 0;
  SHOAL_RETURN_IF_ERROR(CopyNow(stream, &clock, index.clock, 1));
  std::vector<int64_t> rows(keys.size(), kNoRow);
  for (const PartitionRun& run : RunsOf(index)) {
    std::vector<KeyPartition> partitions(run.count);
    std::vector<KeyRecord> records(run.rows);
    std::vector<uint32_t> chains(run.rows);
    for (int32_t i = 0; i < run.count; ++i) {
      std::span<size_t> own = grouped.Of(run.first + i);
      if (const int32_t room = index.RowsOf(run.first + i); std::ssize(own) > room) {
        std::ranges::nth_element(own, own.begin() + room, {},
                                 [&](size_t k) { return std::tuple(idle_steps[k], ~keys[k]); });
        own = own.first(room);
        std::ranges::sort(own, {}, key_of);
      }
      for (const size_t k : own) {
        const int64_t row = i * kPartitionRows + partitions[i].filled++;
        uint32_t& chain = chains[index.PlaceOf(keys[k]) - run.first_row];
        const uint32_t idle = std::min<uint32_t>(idle_steps[k], kMaxTtlSteps);
        records[row] = {keys[k], clock - idle, static_cast<uint16_t>(chain)};
        chain = partitions[i].filled;
        rows[k] = run.first_row + row;
      }
    }
    stream.Copy(index.partitions + run.first, partitions.data(), run.count);
    stream.Copy(index.records + run.first_row, records.data(), run.rows);
    SHOAL_RETURN_IF_ERROR(CopyNow(stream, index.chains + run.first_row, chains.data(), run.rows));
  }
  return rows;
}

absl::StatusOr<IdSketch> KeyedShard::ReadSketch(Stream& stream) const {
  IdSketch sketch = {.rows = index.table_rows, .min_count = index.min_count};
  if (index.counts == nullptr) return sketch;
  for (const PartitionRun& run : RunsOf(index)) {
    std::vector<CountCell> cells(run.rows);
    SHOAL_RETURN_IF_ERROR(CopyNow(stream, cells.data(), index.counts + run.first_row, run.rows));
    for (int64_t i = 0; i < run.rows; ++i) {
      if (cells[i].words[0] == 0) continue;  // A key raises a counter in every word.
      sketch.places.push_back(index.first_row + run.first_row + i);
      sketch.words.insert(sketch.words.end(), cells[i].words, cells[i].words + CountCell::kWords);
    }
  }
  return sketch;
}

// A cell takes the greatest counters of all given cells that share a key with it.
absl::Status KeyedShard::ReplaceSketch(Stream& stream, const IdSketch& sketch) const {
  SHOAL_RETURN_IF_ERROR(CheckSketch(sketch));
  if (index.counts == nullptr) return absl::OkStatus();
  const PackedCounters own(index.min_count);
  const PackedCounters given(static_cast<uint32_t>(sketch.min_count));
  const int64_t places = index.table_rows;
  for (const PartitionRun& run : RunsOf(index)) {
    std::vector<CountCell> cells(run.rows);
    const int64_t first = index.first_row + run.first_row;
    auto place =
        std::ranges::lower_bound(sketch.places, PlaceOfKey(FirstKeyAt(first, places), sketch.rows));
    for (; place != sketch.places.end(); ++place) {
      const int64_t begin = PlaceOfKey(FirstKeyAt(*place, sketch.rows), places) - first;
      const int64_t last = PlaceOfKey(LastKeyAt(*place, sketch.rows), places) - first;
      if (begin >= run.rows) break;
      const uint32_t* words = &sketch.words[(place - sketch.places.begin()) * CountCell::kWords];
      const CountCell alone = Raised({}, own, words, given);
      for (int64_t i = std::max<int64_t>(begin, 0); i <= std::min(last, run.rows - 1); ++i) {
        cells[i] = cells[i].words[0] == 0 ? alone : Raised(cells[i], own, words, given);
      }
    }
    SHOAL_RETURN_IF_ERROR(CopyNow(stream, index.counts + run.first_row, cells.data(), run.rows));
  }
  return absl::OkStatus();
}

absl::StatusOr<KeyCounts> KeyedShard::ReadCounts(Device& device, Stream& stream) const {
  Buffer<KeyCounts> on_device;
  SHOAL_RETURN_IF_ERROR(on_device.ReserveScratch(device, 1));
  stream.Launch(CountKeys{index, on_device.data()});
  KeyCounts counts;
  SHOAL_RETURN_IF_ERROR(CopyNow(stream, &counts, on_device.data(), 1));
  return counts;
}

}  // namespace shoal
