// The items of a retrieval task: the distinct candidates of the evaluation data.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "engine/metrics/items/item_share.h"

namespace shoal {

class DistinctCandidates {
 public:
  explicit DistinctCandidates(int64_t dim) : dim_(dim) {}

  // Takes the candidate of one row. It talks to no other rank.
  absl::Status Add(uint64_t key, std::span<const float> vector);
  // Sends each candidate to the rank that its key names, which keeps the first vector that comes.
  // All ranks call it together, and a failure reaches them all.
  absl::StatusOr<std::unique_ptr<ItemShare>> Share(const World& world) const;

 private:
  int64_t dim_;
  ByteSpool rows_;
};

}  // namespace shoal
