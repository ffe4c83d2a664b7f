// Tables that are cut by column, and whole tables, which are those of one piece.
#include "kernels/jagged/pooled_vectors.h"
#include "sharding/sets/owned_tables.h"

namespace shoal {
namespace {

// Every shard gets all ids of its features. Each rank's part of the owner's vectors is a run of
// rows, and is sent as it lies.
class ColumnTables : public OwnedTables {
 public:
  using OwnedTables::OwnedTables;

  absl::Status Build(Stream& stream, std::span<const int> features) override {
    SHOAL_RETURN_IF_ERROR(BuildOwned(stream, features, /*bucketized=*/false, FormatFor(features)));
    SHOAL_RETURN_IF_ERROR(LayOutAsked(stream));
    SHOAL_RETURN_IF_ERROR(LayOutOwned(stream));
    return storage_.status();
  }

  absl::Status PackIds(Stream& stream, const Batch& batch, const BagsIn& slice,
                       SetBatch& /*out*/) override {
    return ids_.Pack(stream, slice, batch.ids_per_feature, {});
  }

  void DeliverIds(Stream& stream, const SetBatch& batch) const override {
    ids_.Deliver(stream, batch.bags);
  }

 private:
  struct Message {
    void* data = nullptr;
    std::vector<int64_t> bytes;  // By rank.
    Buffer<PooledBlock> blocks;
  };

  absl::Status LayOutAsked(Stream& stream) {
    const PooledDestination& destination = spec().destination;
    const int64_t value_bytes = SizeOf(spec().wire.type);
    std::vector<PooledBlock> blocks;
    int64_t size = 0;
    for (const std::vector<Served>& of_owner : route_) {
      int width = 0;
      for (const Served& served : of_owner) width += served.shard.cols;
      const auto stride = static_cast<int32_t>(PaddedWidth(width));
      int64_t offset = size;
      for (const auto& [feature, shard, source] : of_owner) {
        blocks.push_back(
            {offset, stride, destination.feature_columns[feature] + shard.first_col, shard.cols});
        offset += shard.cols;
      }
      size += destination.values.rows * stride;
      asked_.bytes.push_back(destination.values.rows * stride * value_bytes);
    }
    asked_.data = storage_.New<std::byte>(size * value_bytes);
    return asked_.blocks.Assign(device(), stream, blocks);
  }

  absl::Status LayOutOwned(Stream& stream) {
    const int64_t row_bytes = values_.stride * SizeOf(spec().wire.type);
    for (int peer = 0; peer < world().size(); ++peer) {
      owned_.bytes.push_back(SliceSize(values_.rows, peer, world().size()) * row_bytes);
    }
    if (spec().wire.type == values_.type) return absl::OkStatus();
    owned_.data = storage_.New<std::byte>(values_.rows * row_bytes);
    const auto width = static_cast<int32_t>(values_.stride);
    const PooledBlock all = {.message_stride = width, .width = width};
    return owned_.blocks.Assign(device(), stream, {&all, 1});
  }

  void Move(Stream& stream, const SetBatch& /*batch*/, Side side, bool to_message) const override {
    const Message& message = side == Side::kOwner ? owned_ : asked_;
    if (message.data == nullptr) return;
    stream.Launch(PermutePooled{.blocks = message.blocks.data(),
                                .block_count = static_cast<int>(message.blocks.size()),
                                .message = message.data,
                                .message_type = spec().wire.type,
                                .matrix = MatrixAt(side, to_message),
                                .to_message = to_message,
                                .scale = Scale(side, to_message)});
  }

  Messages MessagesAt(const SetBatch& /*batch*/, Side side, bool gradients) const override {
    if (side == Side::kSamples) return {asked_.data, asked_.bytes};
    void* in_place = gradients ? gradient_.data : values_.data;
    return {owned_.data != nullptr ? owned_.data : in_place, owned_.bytes};
  }

  Message asked_;  // [owner][sample][the owner's columns]
  Message owned_;  // Has data only if the tables cannot pool in the wire's type.
};

}  // namespace

std::unique_ptr<TableSet> NewColumnTables(const ShardedTablesSpec& spec, Links& links,
                                          Device& device) {
  return std::make_unique<ColumnTables>(spec, links, device);
}

}  // namespace shoal
