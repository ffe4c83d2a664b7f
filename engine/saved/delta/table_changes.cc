#include "engine/saved/delta/table_changes.h"

#include <algorithm>

#include "engine/saved/tensors/weights.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

constexpr int kGapBits = 7;
constexpr uint64_t kGapGoesOn = 1U << kGapBits;

uint64_t TakeRowGap(const std::byte*& gaps) {
  uint64_t gap = 0;
  for (int shift = 0;; shift += kGapBits) {
    const auto byte = std::to_integer<uint64_t>(*gaps++);
    gap |= (byte % kGapGoesOn) << shift;
    if (byte < kGapGoesOn) return gap;
  }
}

// Whether the bytes are exactly `count` gaps, which lead to no row past kMaxRows.
bool AreRowGaps(std::span<const std::byte> gaps, int64_t count) {
  constexpr int kMostBytes = 6;
  int length = 0;
  int64_t end = 0;
  for (const std::byte& byte : gaps) {
    if (++length > kMostBytes) return false;
    if (std::to_integer<uint64_t>(byte) >= kGapGoesOn) continue;
    const std::byte* first = &byte + 1 - std::exchange(length, 0);
    end += static_cast<int64_t>(TakeRowGap(first)) + 1;
    if (end > kMaxRows) return false;
    --count;
  }
  return length == 0 && count == 0;
}

bool KeysRise(std::span<const uint64_t> keys) {
  return std::ranges::adjacent_find(keys, std::greater_equal<>()) == keys.end();
}

}  // namespace

void AppendRowGap(uint64_t gap, std::vector<std::byte>& gaps) {
  for (; gap >= kGapGoesOn; gap >>= kGapBits) {
    gaps.push_back(static_cast<std::byte>(gap % kGapGoesOn + kGapGoesOn));
  }
  gaps.push_back(static_cast<std::byte>(gap));
}

absl::StatusOr<TableChanges> MapTableChanges(TensorStore& delta, const TableSpec& table,
                                             const StoredTensor& weight, TensorCopies* copies) {
  const auto map = [&](const char* part, DType type, int64_t cols) -> absl::StatusOr<Matrix> {
    const std::string name = TableTensorName(table, part);
    const StoredTensor* tensor = delta.Find(name);
    SHOAL_ASSIGN_OR_RETURN(
        tensor, FindTensor(delta, name, type, tensor == nullptr ? 0 : tensor->rows, cols));
    return copies != nullptr ? copies->Add(delta, *tensor) : delta.Map(*tensor);
  };
  const auto map_keys = [&](const char* part) -> absl::StatusOr<std::span<const uint64_t>> {
    SHOAL_ASSIGN_OR_RETURN(const Matrix keys, map(part, DType::kUint64, 1));
    return std::span(static_cast<const uint64_t*>(keys.data), keys.rows);
  };
  SHOAL_ASSIGN_OR_RETURN(const Matrix rows, map(kChangedWeight, weight.type, weight.cols));
  TableChanges changes = {.count = rows.rows, .rows = static_cast<const std::byte*>(rows.data)};
  bool fits = false;
  if (table.keyed) {
    SHOAL_ASSIGN_OR_RETURN(const std::span<const uint64_t> keys, map_keys(kChangedKeys));
    SHOAL_ASSIGN_OR_RETURN(changes.removed, map_keys(kRemovedKeys));
    changes.ids = keys.data();
    fits = std::ssize(keys) == changes.count && KeysRise(keys) && KeysRise(changes.removed);
  } else {
    SHOAL_ASSIGN_OR_RETURN(const Matrix gaps, map(kChangedGaps, DType::kByte, 1));
    changes.gaps = static_cast<const std::byte*>(gaps.data);
    fits = AreRowGaps(std::span(changes.gaps, gaps.rows), changes.count);
  }
  if (fits) return changes;
  return BadInput(delta.folder().string(), " is not a valid delta: table '", table.name,
                  "' needs one id for each changed row, and its ids in rising order");
}

ChangeMerger::ChangeMerger(std::span<const TableChanges> deltas, int64_t row_bytes)
    : row_bytes_(row_bytes) {
  for (auto delta = deltas.rbegin(); delta != deltas.rend(); ++delta) {
    lists_.push_back(*delta);
    lists_.push_back({.count = std::ssize(delta->removed), .ids = delta->removed.data()});
  }
  for (size_t list = 0; list < lists_.size(); ++list) Enqueue(list, 0);
}

void ChangeMerger::Enqueue(size_t list, uint64_t least_id) {
  TableChanges& rest = lists_[list];
  if (rest.count == 0) return;
  --rest.count;
  next_.emplace(rest.ids != nullptr ? *rest.ids++ : least_id + TakeRowGap(rest.gaps), list);
}

void ChangeMerger::Next() {
  for (const uint64_t passed = id(); !done() && id() == passed;) {
    const size_t list = next_.top().second;
    next_.pop();
    if (lists_[list].rows != nullptr) lists_[list].rows += row_bytes_;
    Enqueue(list, passed + 1);
  }
}

}  // namespace shoal
