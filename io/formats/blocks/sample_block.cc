#include "io/formats/blocks/sample_block.h"

#include <new>
#include <utility>

#include "io/formats/limits.h"

namespace shoal {

void BlockBags::Clear() {
  starts.assign(1, 0);
  low_words.clear();
  high_words.clear();
  weights.clear();
}

void BlockBags::Append(const FeatureBags& bags, int64_t rows) {
  SHOAL_CHECK(bags.borrowed.empty());
  for (const int32_t ids : bags.lengths) starts.push_back(starts.back() + ids);
  low_words.insert(low_words.end(), bags.ids.begin(), bags.ids.end());
  if (HasWideRows(rows)) {
    for (const int64_t id : bags.ids) high_words.push_back(id >> 32);
  }
  weights.insert(weights.end(), bags.weights.begin(), bags.weights.end());
}

void SampleBlock::Shape(const DataSpec& spec) {
  numeric.resize(spec.numeric.size());
  features.resize(spec.features.size());
  kept.resize(spec.kept.size());
  bad_rows.clear();
}

LazyBlock::~LazyBlock() {
  if (shelf_ == nullptr || block_ == nullptr) return;
  const std::lock_guard lock(shelf_->mutex);
  shelf_->blocks.push_back(std::move(block_));
}

absl::StatusOr<const SampleBlock*> LazyBlock::Get() {
  std::call_once(loaded_, [this] { Load(); });
  SHOAL_RETURN_IF_ERROR(failure_);
  return block_.get();
}

void LazyBlock::Load() try {
  if (shelf_ != nullptr) {
    const std::lock_guard lock(shelf_->mutex);
    if (!shelf_->blocks.empty()) {
      block_ = std::move(shelf_->blocks.back());
      shelf_->blocks.pop_back();
    }
  }
  if (block_ == nullptr) block_ = std::make_unique<SampleBlock>();
  failure_ = std::exchange(load_, nullptr)(*block_);
} catch (const std::bad_alloc&) {
  failure_ = ReaderOutOfMemory();
}

}  // namespace shoal
