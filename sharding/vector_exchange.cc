#include "sharding/vector_exchange.h"

#include "kernels/runtime/batch.h"

namespace shoal {

absl::Status VectorExchange::Connect(Stream& stream, const Plan& plan, int64_t global_batch,
                                     const PooledDestination& destination) {
  values_ = owned_values_ = destination.values;
  gradient_ = owned_gradient_ = destination.gradient;
  const auto column_of = [&](const ShardFeature& served) {
    return destination.feature_columns[served.feature] + plan.shards[served.shard].first_col;
  };
  if (world_.size() == 1) {
    for (const ShardFeature& served : plan.served[0]) owned_columns_.push_back(column_of(served));
    return absl::OkStatus();
  }

  const DType type = values_.type;
  std::vector<PooledBlock> blocks;
  int64_t message_size = 0;
  for (int owner = 0; owner < world_.size(); ++owner) {
    int width = 0;
    for (const ShardFeature& served : plan.served[owner]) width += plan.shards[served.shard].cols;
    const auto stride = static_cast<int32_t>(PaddedWidth(width));
    int column = 0;
    for (const ShardFeature& served : plan.served[owner]) {
      const int cols = plan.shards[served.shard].cols;
      blocks.push_back({message_size + column, stride, column_of(served), cols});
      if (owner == world_.rank()) owned_columns_.push_back(column);
      column += cols;
    }
    message_size += values_.rows * stride;
    message_bytes_.push_back(values_.rows * stride * SizeOf(type));
    if (owner == world_.rank()) {
      owned_values_ = storage_.NewMatrix(type, global_batch, width);
      owned_gradient_ = storage_.NewMatrix(type, global_batch, width);
    }
  }
  for (int peer = 0; peer < world_.size(); ++peer) {
    owned_bytes_.push_back(SliceSize(global_batch, peer, world_.size()) * owned_values_.stride *
                           SizeOf(type));
  }
  message_ = storage_.New<std::byte>(message_size * SizeOf(type));
  SHOAL_RETURN_IF_ERROR(storage_.status());
  return blocks_.Assign(device_, stream, blocks);
}

PermutePooled VectorExchange::Permute(const Matrix& matrix, bool to_message) const {
  return {blocks_.data(), static_cast<int>(blocks_.size()), message_, matrix, to_message};
}

void VectorExchange::SendValues(Stream& stream) {
  if (world_.size() == 1) return;
  collectives_.AllToAll(stream, {owned_values_.data, owned_bytes_}, {message_, message_bytes_});
  stream.Launch(Permute(values_, /*to_message=*/false));
}

void VectorExchange::ReturnGradient(Stream& stream) {
  if (world_.size() == 1) return;
  stream.Launch(Permute(gradient_, /*to_message=*/true));
  collectives_.AllToAll(stream, {message_, message_bytes_}, {owned_gradient_.data, owned_bytes_});
}

}  // namespace shoal
