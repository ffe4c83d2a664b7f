// Goes column by column over runs of neighbouring records, which a holdout may make short.
#include "io/formats/blocks/gather.h"

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "io/formats/blocks/sample_block.h"
#include "io/formats/limits.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

constexpr int64_t kLongSpan = 32;

struct Stretch {
  int32_t block;
  int32_t first;
  int32_t count;
};

struct Selection {
  std::vector<const SampleBlock*> blocks;  // Null stands for the bad rows.
  std::vector<Stretch> stretches;
};

const BadRow* FindBadRow(const SampleBlock& block, int64_t sample) {
  const auto found = std::ranges::lower_bound(block.bad_rows, sample, {}, &BadRow::sample);
  return found != block.bad_rows.end() && found->sample == sample ? &*found : nullptr;
}

// All lanes reach their next blocks in the same batch, and the batches after it need those too. If
// their threads waited for each block in turn, one of them would load all.
void LoadUnclaimedBlocks(std::span<const Record> records) {
  const LazyBlock* last = nullptr;
  for (const Record& record : records) {
    if (std::exchange(last, record.block) != record.block) record.block->LoadUnlessBegun();
  }
}

absl::StatusOr<Selection> SelectRecords(std::span<const Record> records, Samples& samples) {
  Selection selection = {.blocks = {nullptr}};
  auto& [blocks, stretches] = selection;
  std::unordered_map<LazyBlock*, int32_t> numbers;
  int32_t number = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    if (i == 0 || records[i].block != records[i - 1].block) {
      const auto [found, is_new] = numbers.try_emplace(records[i].block, blocks.size());
      if (is_new) {
        SHOAL_ASSIGN_OR_RETURN(blocks.emplace_back(), records[i].block->Get());
      }
      number = found->second;
    }
    const auto sample = static_cast<int32_t>(records[i].position);
    const SampleBlock& block = *blocks[number];
    for (const auto& cells : block.kept) samples.kept.push_back(cells[sample]);
    if (const BadRow* bad = block.bad_rows.empty() ? nullptr : FindBadRow(block, sample)) {
      samples.bad_rows.push_back({samples.size() + static_cast<int64_t>(i), bad->cause});
      stretches.push_back({0, 0, 1});
    } else if (!stretches.empty() && stretches.back().block == number &&
               stretches.back().first + stretches.back().count == sample) {
      ++stretches.back().count;
    } else {
      stretches.push_back({number, sample, 1});
    }
  }
  return selection;
}

// Writes every `stride`-th value from `to`.
template <typename T>
void GatherValues(const Selection& selection, const auto& column_of, T if_absent, T* to,
                  size_t stride) {
  static constexpr T kOfBadRow = 0;
  std::vector<const T*> columns = {&kOfBadRow};
  for (const SampleBlock* block : std::span(selection.blocks).subspan(1)) {
    columns.push_back(column_of(*block).empty() ? nullptr : column_of(*block).data());
  }
  for (const auto [block, first, count] : selection.stretches) {
    const T* column = columns[block];
    if (column == nullptr) {
      for (int i = 0; i < count; ++i, to += stride) *to = if_absent;
    } else {
#pragma GCC unroll 4
      for (int i = 0; i < count; ++i, to += stride) *to = column[first + i];
    }
  }
}

class BagGatherer {
 public:
  explicit BagGatherer(const Selection& selection)
      : selection_(selection), spans_(selection.stretches.size()) {}

  // Returns the number of ids.
  int64_t GatherLengths(size_t feature, int32_t* to) {
    static const BlockBags kOfBadRow;
    bags_.assign(1, &kOfBadRow);
    for (const SampleBlock* block : std::span(selection_.blocks).subspan(1)) {
      bags_.push_back(&block->features[feature]);
    }
    int64_t ids = 0;
    for (size_t at = 0; at < spans_.size(); ++at) {
      const int32_t first = selection_.stretches[at].first;
      const int32_t count = selection_.stretches[at].count;
      const BlockBags& bags = *bags_[selection_.stretches[at].block];
      const uint32_t begin = bags.Start(first);
      spans_[at] = {bags.low_words.data() + begin, bags.Start(first + count) - begin};
      if (bags.starts.empty()) {
        const auto length = static_cast<int32_t>(bags.length);
#pragma omp simd
        for (int i = 0; i < count; ++i) to[i] = length;
      } else {
        const uint32_t* start = &bags.starts[first];
#pragma omp simd
        for (int i = 0; i < count; ++i) to[i] = static_cast<int32_t>(start[i + 1] - start[i]);
      }
      to += count;
      ids += spans_[at].count;
    }
    return ids;
  }

  // Gathers the ids of the feature whose lengths were gathered last.
  void GatherIds(int64_t count, bool may_borrow, FeatureBags& out) const {
    const bool wide =
        std::ranges::any_of(bags_, [](const BlockBags* bags) { return !bags->high_words.empty(); });
    const bool weighted =
        std::ranges::any_of(bags_, [](const BlockBags* bags) { return !bags->weights.empty(); });
    if (may_borrow && !wide && count > kLongSpan * std::ssize(spans_)) {
      for (const auto [words, size] : spans_) out.borrowed.emplace_back(words, size);
    } else if (wide) {
      JoinWords(count, out);
    } else {
      CopySpans(count, out);
    }
    if (weighted) AddWeights(out);
  }

 private:
  struct IdSpan {
    const uint32_t* words;
    uint32_t count;
  };

  void CopySpans(int64_t count, FeatureBags& out) const {
    const size_t before = out.ids.size();
    out.ids.resize(before + count);
    int64_t* to = out.ids.data() + before;
    for (const IdSpan& span : spans_) {
#pragma omp simd
      for (size_t k = 0; k < span.count; ++k) to[k] = span.words[k];
      to += span.count;
    }
  }

  const BlockBags& BagsOf(size_t stretch) const {
    return *bags_[selection_.stretches[stretch].block];
  }

  void JoinWords(int64_t count, FeatureBags& out) const {
    int64_t* to = Lengthen(out.ids, count);
    for (size_t i = 0; i < spans_.size(); to += spans_[i++].count) {
      const BlockBags& bags = BagsOf(i);
      const uint32_t* low = spans_[i].words;
      const size_t size = spans_[i].count;
      if (bags.high_words.empty()) {  // The file was converted for a smaller table.
        std::copy_n(low, size, to);
        continue;
      }
      const uint32_t* high = bags.high_words.data() + (low - bags.low_words.data());
#pragma omp simd
      for (size_t k = 0; k < size; ++k) to[k] = int64_t{high[k]} << 32 | low[k];
    }
  }

  void AddWeights(FeatureBags& out) const {
    for (size_t i = 0; i < spans_.size(); ++i) {
      const BlockBags& bags = BagsOf(i);
      if (bags.weights.empty()) continue;
      const float* first = bags.weights.data() + (spans_[i].words - bags.low_words.data());
      out.weights.insert(out.weights.end(), first, first + spans_[i].count);
    }
  }

  const Selection& selection_;
  std::vector<const BlockBags*> bags_;  // By block.
  std::vector<IdSpan> spans_;           // By stretch.
};

}  // namespace

absl::Status BlockGatherer::Decode(std::span<const Record> records, bool is_last,
                                   Samples& samples) const {
  LoadUnclaimedBlocks(records);
  SHOAL_ASSIGN_OR_RETURN(const Selection selection, SelectRecords(records, samples));
  const size_t count = records.size();
  using Columns = std::vector<std::vector<float>> SampleBlock::*;
  const auto gather_rows = [&](Columns columns, size_t width, std::vector<float>& rows,
                               const auto& if_absent) {
    float* first = Lengthen(rows, count * width);
    for (size_t i = 0; i < width; ++i) {
      const auto column_of = [&](const SampleBlock& block) -> auto& { return (block.*columns)[i]; };
      GatherValues(selection, column_of, if_absent(i), first + i, width);
    }
  };
  gather_rows(&SampleBlock::labels, spec_.labels.size(), samples.labels,
              [&](size_t task) { return UnreadLabel(spec_.labels[task]); });
  gather_rows(&SampleBlock::numeric, spec_.numeric.size(), samples.numeric,
              [](size_t) { return 0.0F; });
  GatherValues(selection, std::mem_fn(&SampleBlock::weights), 1.0F,
               Lengthen(samples.weights, count), 1);
  if (ReadsGroup(spec_)) {
    GatherValues(selection, std::mem_fn(&SampleBlock::groups), kNoGroup,
                 Lengthen(samples.groups, count), 1);
  }

  int64_t ids = 0;
  BagGatherer gatherer(selection);
  for (size_t i = 0; i < spec_.features.size(); ++i) {
    FeatureBags& bags = samples.features[i];
    const int64_t added = gatherer.GatherLengths(i, Lengthen(bags.lengths, count));
    ids += std::ssize(bags.ids) + added;
    if (ids > kMaxIdsPerBatch) return TooManyIds();
    gatherer.GatherIds(added, /*may_borrow=*/is_last, bags);
  }
  return absl::OkStatus();
}

absl::Status BlockGatherer::ReadHoldoutKeys(std::span<const Record> records,
                                            RecordKeys& found) const {
  found.keys.resize(records.size());
  const SampleBlock* block = nullptr;
  for (size_t i = 0; i < records.size(); ++i) {
    if (i == 0 || records[i].block != records[i - 1].block) {
      SHOAL_ASSIGN_OR_RETURN(block, records[i].block->Get());
      found.is_constant = block->holdout.is_constant;
    }
    found.keys[i] = block->holdout.keys[records[i].position];
  }
  return absl::OkStatus();
}

}  // namespace shoal
