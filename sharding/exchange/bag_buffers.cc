#include "sharding/exchange/bag_buffers.h"

#include <numeric>

namespace shoal {

absl::Status CheckBagCounts(int64_t bags, int64_t ids) {
  if (std::max(bags, ids) <= kMaxIdsPerBatch) return absl::OkStatus();
  return BadInput("a batch has ", std::max(bags, ids), bags > ids ? " bags" : " ids",
                  " for one rank, and the limit is ", kMaxIdsPerBatch, "; use a smaller batch");
}

absl::Status BagBuffers::MakeRoom(Device& device, BagFormat format, int64_t ids) {
  ids = std::min(ids, kMaxIdsPerBatch);  // Resize refuses more, and says why.
  const int64_t bytes = ids * format.id_bytes();
  if (ids_.size() < bytes) SHOAL_RETURN_IF_ERROR(ids_.Allocate(device, bytes));
  return format.weighted && weights_.size() < ids ? weights_.Allocate(device, ids)
                                                  : absl::OkStatus();
}

absl::Status BagBuffers::Resize(Device& device, BagFormat format, int64_t bags, int64_t ids) {
  SHOAL_RETURN_IF_ERROR(CheckBagCounts(bags, ids));
  format_ = format;
  bags_ = bags;
  id_count_ = static_cast<int32_t>(ids);
  if (offsets_.size() <= bags) {
    SHOAL_RETURN_IF_ERROR(lengths_.Allocate(device, bags));
    SHOAL_RETURN_IF_ERROR(offsets_.Allocate(device, bags + 1));
  }
  SHOAL_RETURN_IF_ERROR(ids_.Reserve(device, ids * format.id_bytes()));
  return weights_.Reserve(device, format.weighted ? ids : 0);
}

absl::Status BagBuffers::Upload(Device& device, Stream& stream, const Batch& batch, bool weighted) {
  const std::vector<int64_t>& counts = batch.ids_per_feature;
  SHOAL_RETURN_IF_ERROR(Resize(device, {.weighted = weighted}, std::ssize(counts) * batch.samples,
                               std::reduce(counts.begin(), counts.end())));
  stream.Copy(lengths_.data(), batch.lengths.data(), bags_);
  stream.Copy(reinterpret_cast<int64_t*>(ids_.data()), batch.ids.data(), id_count_);
  if (weighted) stream.Copy(weights_.data(), batch.id_weights.data(), id_count_);
  return absl::OkStatus();
}

void BagBuffers::ComputeOffsets(Stream& stream) const {
  stream.Launch(
      CompleteCumsum{.lengths = lengths_.data(), .count = bags_, .offsets = offsets_.data()});
}

}  // namespace shoal
