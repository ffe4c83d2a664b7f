#include "io/formats/blocks/sample_block.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <numeric>
#include <utility>

#include "io/formats/limits.h"

namespace shoal {

void BlockBags::Clear() {
  starts.clear();
  length = 1;
  low_words.clear();
  high_words.clear();
  weights.clear();
}

size_t BlockBags::AppendLengths(std::span<const int32_t> lengths) {
  if (starts.empty()) {
    int32_t other = 0;
#pragma omp simd reduction(| : other)
    for (size_t i = 0; i < lengths.size(); ++i) other |= lengths[i] ^ 1;
    if (other == 0) return lengths.size();
    starts.resize(low_words.size() + 1);
    std::iota(starts.begin(), starts.end(), 0);
  }
  const uint32_t before = starts.back();
  starts.resize(starts.size() + lengths.size());
  std::inclusive_scan(lengths.begin(), lengths.end(), starts.end() - std::ssize(lengths),
                      std::plus(), before);
  return starts.back() - before;
}

void BlockBags::Append(const FeatureBags& bags, const IdColumn& feature) {
  SHOAL_CHECK(bags.borrowed.empty());
  AppendLengths(bags.lengths);
  low_words.insert(low_words.end(), bags.ids.begin(), bags.ids.end());
  if (HasWideIds(feature)) {
    for (const int64_t id : bags.ids) high_words.push_back(id >> 32);
  }
  weights.insert(weights.end(), bags.weights.begin(), bags.weights.end());
}

void SampleBlock::Shape(const DataSpec& spec) {
  labels.resize(spec.labels.size());
  numeric.resize(spec.numeric.size());
  features.resize(spec.features.size());
  kept.resize(spec.kept.size());
  bad_rows.clear();
}

void SampleBlock::AddBadRows(std::vector<BadRow> more) {
  if (more.empty()) return;
  std::ranges::move(more, std::back_inserter(bad_rows));
  std::ranges::stable_sort(bad_rows, {}, &BadRow::sample);
  const auto same_row = [](const BadRow& a, const BadRow& b) { return a.sample == b.sample; };
  bad_rows.erase(std::unique(bad_rows.begin(), bad_rows.end(), same_row), bad_rows.end());
}

void SampleBlock::CheckJoinedLengths(const DataSpec& spec, const std::string& path,
                                     int64_t first_row, int64_t rows) {
  std::vector<BadRow> unequal;
  for (size_t index = 0; index < features.size(); ++index) {
    const IdColumn& feature = spec.features[index];
    if (!feature.as_long_as) continue;
    const int first = *feature.as_long_as;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t length = features[index].Length(row);
      const int64_t first_length = features[first].Length(row);
      if (length == first_length) continue;
      const std::string place =
          Cat(path, ", row ", first_row + row + 1, ", column '", feature.column, "'");
      unequal.push_back(
          {row, WithContext(UnequalLengths(feature, length, spec.features[first], first_length),
                            place)});
    }
  }
  AddBadRows(std::move(unequal));
}

absl::StatusOr<const SampleBlock*> LazyBlock::Get() {
  begun_ = true;
  std::call_once(loaded_, [this] { Load(); });
  SHOAL_RETURN_IF_ERROR(failure_);
  return block_.get();
}

void LazyBlock::LoadUnlessBegun() {
  if (!begun_.exchange(true)) Get().IgnoreError();
}

void LazyBlock::Load() try {
  block_ = shelf_.Take();
  failure_ = std::exchange(load_, nullptr)(*block_);
} catch (const std::bad_alloc&) {
  failure_ = ReaderOutOfMemory();
}

}  // namespace shoal
