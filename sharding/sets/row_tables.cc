// Tables that are cut by row.
#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/jagged/pooled_vectors.h"
#include "sharding/sets/owned_tables.h"

namespace shoal {
namespace {

// A shard gets only the ids of its rows. It answers only the bags that have any, with a partial
// sum, and gets gradients only for those. Both sides know which these are from the bags' lengths.
class RowTables : public OwnedTables {
 public:
  using OwnedTables::OwnedTables;

  absl::Status Build(Stream& stream, std::span<const int> features) override {
    SHOAL_RETURN_IF_ERROR(BuildRules(stream, features));
    SHOAL_RETURN_IF_ERROR(BuildOwned(stream, features, /*bucketized=*/true, format_));
    SHOAL_RETURN_IF_ERROR(LayOutAsked(stream, features));
    return LayOutOwned(stream);
  }

  absl::Status PackIds(Stream& stream, const Batch& batch, const BagsIn& slice,
                       SetBatch& out) override {
    SHOAL_RETURN_IF_ERROR(Bucketize(stream, batch, slice));
    std::vector<int64_t> ids(batch.buckets.size());
    std::vector<int64_t> values(route_.size());
    for (size_t owner = 0; owner < route_.size(); ++owner) {
      for (const auto& [feature, shard, source] : route_[owner]) {
        ids[source] = batch.buckets[source].ids;
        values[owner] += batch.buckets[source].bags * shard.cols;
      }
    }
    out.asked.bytes.clear();
    for (const int64_t count : values) out.asked.bytes.push_back(count * SizeOf(spec().wire.type));
    if (out.owned.places.size() == 0) {
      SHOAL_RETURN_IF_ERROR(out.asked.places.Allocate(device(), asked_.bags + 1));
      SHOAL_RETURN_IF_ERROR(out.owned.places.Allocate(device(), owned_.bags + 1));
    }
    return ids_.Pack(stream, bucketized_.in(), ids, values);
  }

  absl::Status MakeRoomForArrivals(SetBatch& out) override {
    out.owned.bytes.clear();
    for (size_t peer = 0; peer < route_.size(); ++peer) {
      out.owned.bytes.push_back(ids_.values_asked_by(peer) * SizeOf(spec().wire.type));
    }
    return OwnedTables::MakeRoomForArrivals(out);
  }

  void DeliverIds(Stream& stream, const SetBatch& batch) const override {
    const auto place = [&](const Message& message, const int32_t* lengths, int32_t* places) {
      stream.Launch(
          MeasurePartialSums{.layout = message.layout, .lengths = lengths, .sizes = message.sizes});
      stream.Launch(
          CompleteCumsum{.lengths = message.sizes, .count = message.bags, .offsets = places});
    };
    place(asked_, ids_.sent_lengths(), batch.asked.places.data());
    place(owned_, ids_.received_lengths(), batch.owned.places.data());
    ids_.Deliver(stream, batch.bags);
  }

 private:
  // Has room for a vector for every bag.
  struct Message {
    void* data = nullptr;
    int64_t bags = 0;
    int32_t* sizes = nullptr;  // Scratch, by bag.
    Buffer<PartialBlock> blocks;
    Buffer<int32_t> first_bags;
    PartialLayout layout;
  };

  absl::Status BuildRules(Stream& stream, std::span<const int> features) {
    format_ = FormatFor(features);
    const BagFormat whole_ids = {.weighted = format_.weighted};
    std::vector<BucketRule> rules;
    int32_t segments = 0;
    for (const int feature : features) {
      const auto& [table, pooling] = spec().features[feature];
      const std::vector<Shard>& shards = spec().plan.tables[table].shards;
      rules.push_back({.block = shards.front().rows,
                       .buckets = static_cast<int32_t>(shards.size()),
                       .first_segment = segments,
                       .mean = pooling == Pooling::kMean});
      segments += rules.back().buckets;
      format_.weighted |= rules.back().mean;
      unit_ = std::gcd(unit_, shards.front().cols);
    }
    SHOAL_RETURN_IF_ERROR(rules_.Assign(device(), stream, rules));
    return selection_.Assign(device(), stream, {features.begin(), features.end()},
                             spec().destination.values.rows, whole_ids);
  }

  // A feature's block adds up the answers of all its shards.
  absl::Status LayOutAsked(Stream& stream, std::span<const int> features) {
    const auto samples = static_cast<int32_t>(spec().destination.values.rows);
    std::vector<PartialBlock> blocks;
    int32_t sources = 0;
    for (const int feature : features) {
      const std::vector<Shard>& shards = spec().plan.tables[spec().features[feature].table].shards;
      blocks.push_back({.rows = samples,
                        .column = spec().destination.feature_columns[feature],
                        .width = shards.front().cols,
                        .first_source = sources,
                        .end_source = sources + static_cast<int32_t>(shards.size())});
      sources = blocks.back().end_source;
    }
    std::vector<int32_t> first_bags(sources);
    int32_t segment = 0;
    for (const std::vector<Served>& of_owner : route_) {
      for (const Served& served : of_owner) first_bags[served.source] = samples * segment++;
    }
    return Allocate(stream, blocks, first_bags, asked_);
  }

  absl::Status LayOutOwned(Stream& stream) {
    const std::vector<Served>& served = route_[world().rank()];
    const int ranks = world().size();
    std::vector<PartialBlock> blocks;
    std::vector<int32_t> first_bags;
    int32_t bags = 0;
    for (int sender = 0; sender < ranks; ++sender) {
      for (size_t i = 0; i < served.size(); ++i) {
        const auto source = static_cast<int32_t>(blocks.size());
        blocks.push_back(
            {.first_row = static_cast<int32_t>(SliceBegin(values_.rows, sender, ranks)),
             .rows = static_cast<int32_t>(SliceSize(values_.rows, sender, ranks)),
             .column = columns_[i],
             .width = served[i].shard.cols,
             .first_source = source,
             .end_source = source + 1});
        first_bags.push_back(bags);
        bags += blocks.back().rows;
      }
    }
    return Allocate(stream, blocks, first_bags, owned_);
  }

  absl::Status Allocate(Stream& stream, const std::vector<PartialBlock>& blocks,
                        const std::vector<int32_t>& first_bags, Message& message) {
    int64_t values = 0;
    int32_t most_rows = 0;
    for (const PartialBlock& block : blocks) {
      const int64_t bags = int64_t{block.rows} * (block.end_source - block.first_source);
      message.bags += bags;
      values += bags * block.width;
      most_rows = std::max(most_rows, block.rows);
    }
    if (values / unit_ > std::numeric_limits<int32_t>::max()) {
      return BadInput("the row shards' partial sums pass the limit of ", int64_t{unit_} << 31,
                      " values on one rank; use a smaller batch");
    }
    message.data = storage_.New<std::byte>(values * SizeOf(spec().wire.type));
    message.sizes = storage_.New<int32_t>(message.bags);
    SHOAL_RETURN_IF_ERROR(storage_.status());
    SHOAL_RETURN_IF_ERROR(message.blocks.Assign(device(), stream, blocks));
    SHOAL_RETURN_IF_ERROR(message.first_bags.Assign(device(), stream, first_bags));
    message.layout = {.blocks = message.blocks.data(),
                      .block_count = static_cast<int32_t>(blocks.size()),
                      .most_rows = most_rows,
                      .first_bags = message.first_bags.data(),
                      .unit = unit_};
    return absl::OkStatus();
  }

  absl::Status Bucketize(Stream& stream, const Batch& batch, const BagsIn& slice) {
    SHOAL_CHECK(std::ssize(batch.buckets) == asked_.first_bags.size());
    SHOAL_RETURN_IF_ERROR(selection_.Select(stream, slice, batch.ids_per_feature, selected_));
    SHOAL_RETURN_IF_ERROR(bucketized_.Resize(device(), format_, asked_.bags, selected_.id_count()));
    stream.Launch(BlockBucketize{.rules = rules_.data(),
                                 .features = static_cast<int32_t>(rules_.size()),
                                 .samples = static_cast<int32_t>(batch.samples),
                                 .segments = static_cast<int32_t>(batch.buckets.size()),
                                 .segment_stride = 1,
                                 .input = selected_.in(),
                                 .id_count = selected_.id_count(),
                                 .output = bucketized_.out()});
    return absl::OkStatus();
  }

  void Move(Stream& stream, const SetBatch& batch, Side side, bool to_message) const override {
    const bool owner = side == Side::kOwner;
    const Message& message = owner ? owned_ : asked_;
    stream.Launch(MovePartialSums{.layout = message.layout,
                                  .places = (owner ? batch.owned : batch.asked).places.data(),
                                  .message = message.data,
                                  .message_type = spec().wire.type,
                                  .matrix = MatrixAt(side, to_message),
                                  .to_message = to_message,
                                  .writes_zeros = !owner,  // No id reads an empty bag's gradient.
                                  .scale = Scale(side, to_message)});
  }

  Messages MessagesAt(const SetBatch& batch, Side side, bool /*gradients*/) const override {
    if (side == Side::kSamples) return {asked_.data, batch.asked.bytes};
    return {owned_.data, batch.owned.bytes};
  }

  BagFormat format_;
  int32_t unit_ = kColumnGroup;
  BagSelection selection_;
  Buffer<BucketRule> rules_;
  BagBuffers selected_;
  BagBuffers bucketized_;
  Message asked_;  // [owner][served][sample]
  Message owned_;  // [sender][served][sample]
};

}  // namespace

std::unique_ptr<TableSet> NewRowTables(const ShardedTablesSpec& spec, Links& links,
                                       Device& device) {
  return std::make_unique<RowTables>(spec, links, device);
}

}  // namespace shoal
