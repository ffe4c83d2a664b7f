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

absl::Status BagBuffers::Upload(Device& device, Stream& stream, const Batch& batch, bool weighted,
                                int64_t more_features, int64_t more_ids) {
  const std::vector<int64_t>& counts = batch.ids_per_feature;
  const auto ids_before = [&](int64_t feature) {
    return std::reduce(counts.begin(), counts.begin() + feature);
  };
  const int64_t features = std::ssize(counts);
  int64_t all_ids = ids_before(features) + more_ids;
  for (const RoutedSequence& sequence : batch.routed) {
    all_ids += sequence.id_count - counts[sequence.feature];
  }
  SHOAL_RETURN_IF_ERROR(
      Resize(device, {.weighted = weighted}, (features + more_features) * batch.samples, all_ids));
  int64_t feature = 0;
  int64_t done = 0;
  const auto append = [&](int64_t end, const int32_t* lengths, const int64_t* ids,
                          const float* weights, int64_t count) {
    stream.Copy(lengths_.data() + feature * batch.samples, lengths,
                (end - feature) * batch.samples);
    stream.Copy(reinterpret_cast<int64_t*>(ids_.data()) + done, ids, count);
    if (weighted && weights != nullptr) stream.Copy(weights_.data() + done, weights, count);
    feature = end;
    done += count;
  };
  const auto append_as_read = [&](int64_t end) {
    const int64_t first = ids_before(feature);
    append(end, batch.lengths.data() + feature * batch.samples, batch.ids.data() + first,
           batch.id_weights.size() > 0 ? batch.id_weights.data() + first : nullptr,
           ids_before(end) - first);
  };
  for (const RoutedSequence& sequence : batch.routed) {
    append_as_read(sequence.feature);
    append(feature + 1, sequence.lengths.data(), sequence.ids.data(), sequence.counts.data(),
           sequence.id_count);
  }
  append_as_read(features);
  return absl::OkStatus();
}

void BagBuffers::ComputeOffsets(Stream& stream) const {
  stream.Launch(
      CompleteCumsum{.lengths = lengths_.data(), .count = bags_, .offsets = offsets_.data()});
}

}  // namespace shoal
