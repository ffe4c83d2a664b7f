// Goes column by column over runs of neighbouring records, which shuffling makes one record long.
#include "io/data/blocks/gather.h"

#include <algorithm>
#include <vector>

#include "io/data/blocks/sample_block.h"
#include "io/data/limits.h"

namespace shoal {
namespace {

struct Stretch {
  const SampleBlock* block;
  int32_t first;
  int32_t count : 31;
  uint32_t bad : 1;
};

const BadRow* FindBadRow(const SampleBlock& block, int64_t sample) {
  const auto found = std::ranges::lower_bound(block.bad_rows, sample, {}, &BadRow::sample);
  return found != block.bad_rows.end() && found->sample == sample ? &*found : nullptr;
}

absl::StatusOr<std::vector<Stretch>> FindStretches(std::span<const Record> records,
                                                   Samples& samples) {
  std::vector<Stretch> stretches;
  const SampleBlock* block = nullptr;
  for (size_t i = 0; i < records.size(); ++i) {
    if (i == 0 || records[i].block != records[i - 1].block) {
      SHOAL_ASSIGN_OR_RETURN(block, records[i].block->Get());
    }
    const auto sample = static_cast<int32_t>(records[i].position);
    const BadRow* bad = block->bad_rows.empty() ? nullptr : FindBadRow(*block, sample);
    if (bad != nullptr) {
      samples.bad_rows.push_back({static_cast<int64_t>(samples.labels.size() + i), bad->cause});
    } else if (Stretch* last = stretches.empty() ? nullptr : &stretches.back();
               last != nullptr && last->block == block && !last->bad &&
               last->first + last->count == sample) {
      ++last->count;
      continue;
    }
    stretches.push_back({block, sample, 1, bad != nullptr});
  }
  return stretches;
}

// Writes every `stride`-th value from `to`, which holds zeros.
void GatherFloats(std::span<const Stretch> stretches, const auto& column_of, float if_absent,
                  float* to, size_t stride) {
  for (const Stretch& stretch : stretches) {
    const std::vector<float>& column = column_of(*stretch.block);
    for (int i = 0; i < stretch.count; ++i, to += stride) {
      if (!stretch.bad) *to = column.empty() ? if_absent : column[stretch.first + i];
    }
  }
}

// Returns the number of ids.
int64_t GatherLengths(std::span<const Stretch> stretches, size_t feature, int32_t* to) {
  int64_t ids = 0;
  for (const Stretch& stretch : stretches) {
    const BlockBags& bags = stretch.block->features[feature];
    if (stretch.bad) {
      ++to;
    } else if (bags.starts.empty()) {
      to = std::fill_n(to, stretch.count, bags.length);
      ids += int64_t{stretch.count} * bags.length;
    } else {
      const uint32_t* start = &bags.starts[stretch.first];
      for (int i = 0; i < stretch.count; ++i) *to++ = static_cast<int32_t>(start[i + 1] - start[i]);
      ids += start[stretch.count] - start[0];
    }
  }
  return ids;
}

void GatherIds(std::span<const Stretch> stretches, size_t feature, FeatureBags& to) {
  constexpr size_t kPrefetchDistance = 8;
  for (size_t i = 0; i < stretches.size(); ++i) {
    if (i + kPrefetchDistance < stretches.size()) {
      const Stretch& ahead = stretches[i + kPrefetchDistance];
      const BlockBags& bags = ahead.block->features[feature];
      __builtin_prefetch(bags.low_words.data() + bags.Start(ahead.first));
    }
    const Stretch& stretch = stretches[i];
    if (stretch.bad) continue;
    const BlockBags& bags = stretch.block->features[feature];
    const uint32_t begin = bags.Start(stretch.first);
    const uint32_t end = bags.Start(stretch.first + stretch.count);
    to.ids.insert(to.ids.end(), bags.low_words.begin() + begin, bags.low_words.begin() + end);
    if (!bags.high_words.empty()) {
      int64_t* id = to.ids.data() + to.ids.size() - (end - begin);
      for (uint32_t at = begin; at < end; ++at) *id++ |= int64_t{bags.high_words[at]} << 32;
    }
    if (!bags.weights.empty()) {
      to.weights.insert(to.weights.end(), bags.weights.begin() + begin, bags.weights.begin() + end);
    }
  }
}

template <typename T>
T* Extend(std::vector<T>& values, size_t count) {
  values.resize(values.size() + count);
  return values.data() + values.size() - count;
}

}  // namespace

absl::Status GatherRecords(const DataSpec& spec, std::span<const Record> records,
                           Samples& samples) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<Stretch> stretches, FindStretches(records, samples));
  const size_t count = records.size();
  using Floats = const std::vector<float>&;
  GatherFloats(
      stretches, [](const SampleBlock& block) -> Floats { return block.labels; }, 0,
      Extend(samples.labels, count), 1);
  GatherFloats(
      stretches, [](const SampleBlock& block) -> Floats { return block.weights; }, 1,
      Extend(samples.weights, count), 1);
  float* numeric = Extend(samples.numeric, count * spec.numeric.size());
  for (size_t i = 0; i < spec.numeric.size(); ++i) {
    GatherFloats(
        stretches, [i](const SampleBlock& block) -> Floats { return block.numeric[i]; }, 0,
        numeric + i, spec.numeric.size());
  }

  int64_t ids = 0;
  for (size_t i = 0; i < spec.features.size(); ++i) {
    FeatureBags& bags = samples.features[i];
    ids += std::ssize(bags.ids) + GatherLengths(stretches, i, Extend(bags.lengths, count));
    if (ids > kMaxIdsPerBatch) return TooManyIds();
    GatherIds(stretches, i, bags);
  }

  if (spec.kept.empty()) return absl::OkStatus();
  for (const Stretch& stretch : stretches) {
    for (int i = 0; i < stretch.count; ++i) {
      for (const auto& cells : stretch.block->kept)
        samples.kept.push_back(cells[stretch.first + i]);
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
