#include "io/formats/blocks/sample_block.h"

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

absl::StatusOr<const SampleBlock*> LazyBlock::Get() {
  std::call_once(loaded_, [this] { Load(); });
  SHOAL_RETURN_IF_ERROR(failure_);
  return block_.get();
}

void LazyBlock::Load() try {
  block_ = shelf_.Take();
  failure_ = std::exchange(load_, nullptr)(*block_);
} catch (const std::bad_alloc&) {
  failure_ = ReaderOutOfMemory();
}

}  // namespace shoal
