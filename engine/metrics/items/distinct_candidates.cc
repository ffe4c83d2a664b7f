#include "engine/metrics/items/distinct_candidates.h"

#include <algorithm>
#include <string>
#include <unordered_map>

#include "engine/cluster/packed_bytes.h"

namespace shoal {
namespace {

class CandidateShare : public SpooledItems {
 public:
  explicit CandidateShare(int64_t dim) : SpooledItems(dim), dim_(dim) {}

  int64_t Find(uint64_t id) const override {
    const auto found = places_.find(id);
    return found == places_.end() ? kNoPlace : found->second;
  }

  // Takes rows as DistinctCandidates spools them.
  absl::Status AddNew(std::string_view rows) {
    std::vector<float> vector(PaddedWidth(dim_));
    while (!rows.empty()) {
      const bool is_new = places_.try_emplace(TakeBytes<uint64_t>(rows), size()).second;
      TakeArray(rows, std::span(vector).first(dim_));
      if (is_new) SHOAL_RETURN_IF_ERROR(Append(vector));
    }
    return absl::OkStatus();
  }

 private:
  int64_t dim_;
  std::unordered_map<uint64_t, int64_t> places_;
};

}  // namespace

absl::Status DistinctCandidates::Add(uint64_t key, std::span<const float> vector) {
  SHOAL_RETURN_IF_ERROR(rows_.Append(std::as_bytes(std::span(&key, 1))));
  return rows_.Append(std::as_bytes(vector));
}

absl::StatusOr<std::unique_ptr<ItemShare>> DistinctCandidates::Share(const World& world) const {
  constexpr int64_t kBytesOfAllRanks = 16 << 20;  // In one round, which may all go to one rank.
  const int64_t row_bytes = int64_t{sizeof(uint64_t)} + dim_ * int64_t{sizeof(float)};
  const int64_t step = row_bytes * CeilDiv(kBytesOfAllRanks, row_bytes * world.size());
  const int64_t end = std::ranges::max(world.AllGatherOne(rows_.size()));
  auto share = std::make_unique<CandidateShare>(dim_);
  for (int64_t offset = 0; offset < end; offset += step) {
    const Wait wait(world, "the disk");
    std::string rows(std::clamp<int64_t>(rows_.size() - offset, 0, step), '\0');
    SHOAL_RETURN_IF_ERROR(world.Agree(rows_.Read(offset, std::as_writable_bytes(std::span(rows)))));
    std::vector<std::string> messages(world.size());
    for (std::string_view rest = rows; !rest.empty(); rest.remove_prefix(row_bytes)) {
      std::string_view row = rest;
      messages[TakeBytes<uint64_t>(row) % world.size()] += rest.substr(0, row_bytes);
    }
    SHOAL_RETURN_IF_ERROR(
        world.Agree(share->AddNew(SendToEach(world, {messages.begin(), messages.end()}))));
  }
  return share;
}

}  // namespace shoal
