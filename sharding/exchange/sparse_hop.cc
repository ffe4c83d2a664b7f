#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "kernels/jagged/pooled_vectors.h"
#include "kernels/profile/work.h"
#include "kernels/runtime/batch.h"
#include "sharding/exchange/hop.h"

namespace shoal {
namespace {

// A row shard answers only the bags that have an id there, with a partial sum, and gets gradients
// only for those. Both sides know which these are from the bags' lengths.
class SparseHop : public Hop {
 public:
  SparseHop(Device& device, const ShardedTablesSpec& spec, const SetRoute& route, int rank,
            const PooledMatrices& owned)
      : Hop(spec.wire, owned, spec.destination),
        device_(device),
        spec_(spec),
        route_(route),
        rank_(rank) {
    for (const int feature : route.features) {
      if (!spec.IsSequence(feature)) unit_ = std::gcd(unit_, spec.PlanOf(feature).shards[0].cols);
    }
    // Each vector is padded to whole units, and so every message is aligned.
    unit_ = std::max(unit_, static_cast<int32_t>(kMessageAlignment / SizeOf(wire_.type)));
  }

  absl::Status LayOutSent(Stream& stream) {
    const std::vector<Served>& served = route_.served[rank_];
    const auto batch = static_cast<int32_t>(spec_.global_batch);
    Sources sources;
    int32_t bags = 0;
    for (int sender = 0; sender < ranks(); ++sender) {
      const auto first_row = static_cast<int32_t>(SliceBegin(batch, sender, ranks()));
      const auto rows = static_cast<int32_t>(SliceSize(batch, sender, ranks()));
      for (int32_t i = 0, column = 0; i < std::ssize(served); ++i) {
        if (served[i].is_sequence) continue;
        const auto source = static_cast<int32_t>(sources.blocks.size());
        sources.blocks.push_back(
            {first_row, rows, column, served[i].shard.cols, source, source + 1});
        sources.first_bags.push_back(std::exchange(bags, bags + rows));
        sources.first_lengths.push_back(i * batch + first_row);
        column += served[i].shard.cols;
      }
    }
    return Allocate(stream, sources, sent_);
  }

  // A feature's block adds up the answers of all its shards.
  absl::Status LayOutReceived(Stream& stream) {
    const auto samples = static_cast<int32_t>(receiver_.values.rows);
    const auto features = static_cast<int32_t>(spec_.features.size());
    std::map<int32_t, int32_t> first_bag_of_bucket;
    for (const std::vector<Served>& of_owner : route_.served) {
      for (const Served& served : of_owner) {
        if (served.is_sequence) continue;
        const auto earlier = static_cast<int32_t>(first_bag_of_bucket.size());
        first_bag_of_bucket[served.source - features] = earlier * samples;
      }
    }
    Sources sources;
    for (const auto& [bucket, first_bag] : first_bag_of_bucket) {
      sources.first_bags.push_back(first_bag);
      sources.first_lengths.push_back(bucket * samples);
    }
    int32_t next = 0;
    for (const int feature : route_.features) {
      if (spec_.IsSequence(feature)) continue;
      const std::vector<Shard>& shards = spec_.PlanOf(feature).shards;
      const int32_t first = std::exchange(next, next + static_cast<int32_t>(shards.size()));
      sources.blocks.push_back(
          {0, samples, spec_.feature_columns[feature], shards[0].cols, first, next});
    }
    return Allocate(stream, sources, received_);
  }

  absl::Status Size(const BatchCounts& counts, HopBatch& batch) const override {
    batch.sent.bytes.clear();
    batch.received.bytes.clear();
    for (int peer = 0; peer < ranks(); ++peer) {
      batch.sent.bytes.push_back(MessageBytes(counts, rank_, peer));
      batch.received.bytes.push_back(MessageBytes(counts, peer, rank_));
    }
    if (batch.sent.places.size() > 0) return absl::OkStatus();
    SHOAL_RETURN_IF_ERROR(batch.received.places.Allocate(device_, received_.sizes.size() + 1));
    return batch.sent.places.Allocate(device_, sent_.sizes.size() + 1);
  }

  void Locate(Stream& stream, const int32_t* served_lengths, const int32_t* bucket_lengths,
              const HopBatch& batch) const override {
    const auto locate = [&](const Message& message, const int32_t* lengths, int32_t* places) {
      const int64_t bags = message.sizes.size();
      stream.Launch(MeasurePartialSums{.layout = message.layout,
                                       .lengths = lengths,
                                       .first_lengths = message.first_lengths.data(),
                                       .sizes = message.sizes.data()});
      stream.Launch(CompleteCumsum{message.sizes.data(), bags, places});
      Account(stream, [&] {
        return KernelWork{"MeasurePartialSums", 8 * static_cast<double>(bags)};
      });
    };
    locate(sent_, served_lengths, batch.sent.places.data());
    locate(received_, bucket_lengths, batch.received.places.data());
  }

  void Move(Stream& stream, const HopBatch& batch, HopSide side, bool to_message) const override {
    const bool sender = side == HopSide::kSender;
    const Message& message = sender ? sent_ : received_;
    const HopBatch::Partials& partials = sender ? batch.sent : batch.received;
    stream.Launch(MovePartialSums{.layout = message.layout,
                                  .places = partials.places.data(),
                                  .message = message.data.data(),
                                  .message_type = wire_.type,
                                  .matrix = MatrixAt(side, to_message),
                                  .to_message = to_message,
                                  .writes_zeros = !sender,  // No id reads an empty bag's gradient.
                                  .scale = Scale(side, to_message)});
    Account(stream, [&] {
      const int64_t bytes = std::reduce(partials.bytes.begin(), partials.bytes.end());
      return KernelWork{"MovePartialSums", 2 * static_cast<double>(bytes)};
    });
  }

  AllToAll Exchange(const HopBatch& batch, bool gradients) const override {
    const Messages sent = {sent_.data.data(), batch.sent.bytes};
    const Messages received = {received_.data.data(), batch.received.bytes};
    return gradients ? AllToAll{received, sent} : AllToAll{sent, received};
  }

 private:
  struct Sources {
    std::vector<PartialBlock> blocks;
    std::vector<int32_t> first_bags;
    std::vector<int32_t> first_lengths;
  };

  // Has room for a vector for every bag.
  struct Message {
    Buffer<std::byte> data;
    Buffer<int32_t> sizes;  // Scratch, by bag.
    Buffer<PartialBlock> blocks;
    Buffer<int32_t> first_bags;
    Buffer<int32_t> first_lengths;
    PartialLayout layout;
  };

  int ranks() const { return static_cast<int>(route_.served.size()); }

  // Returns the bytes of the partial sums that `owner` has for the samples of rank `asker`.
  int64_t MessageBytes(const BatchCounts& counts, int owner, int asker) const {
    int64_t values = 0;
    for (const Served& served : route_.served[owner]) {
      if (served.is_sequence) continue;
      values += counts.bags(asker, served.source) * RoundUp(served.shard.cols, unit_);
    }
    return values * SizeOf(wire_.type);
  }

  absl::Status Allocate(Stream& stream, const Sources& sources, Message& message) const {
    int64_t bags = 0;
    int64_t values = 0;
    int32_t most_rows = 0;
    for (const PartialBlock& block : sources.blocks) {
      const int64_t own = int64_t{block.rows} * (block.end_source - block.first_source);
      bags += own;
      values += own * RoundUp(block.width, unit_);
      most_rows = std::max(most_rows, block.rows);
    }
    if (values / unit_ > std::numeric_limits<int32_t>::max()) {
      return BadInput("the row shards' partial sums pass the limit of ", int64_t{unit_} << 31,
                      " values on one rank; use a smaller batch");
    }
    SHOAL_RETURN_IF_ERROR(message.data.Allocate(device_, values * SizeOf(wire_.type)));
    SHOAL_RETURN_IF_ERROR(message.sizes.Allocate(device_, bags));
    SHOAL_RETURN_IF_ERROR(message.blocks.Assign(device_, stream, sources.blocks));
    SHOAL_RETURN_IF_ERROR(message.first_bags.Assign(device_, stream, sources.first_bags));
    SHOAL_RETURN_IF_ERROR(message.first_lengths.Assign(device_, stream, sources.first_lengths));
    message.layout = {.blocks = message.blocks.data(),
                      .block_count = static_cast<int32_t>(sources.blocks.size()),
                      .most_rows = most_rows,
                      .first_bags = message.first_bags.data(),
                      .unit = unit_};
    return absl::OkStatus();
  }

  Device& device_;
  const ShardedTablesSpec& spec_;
  const SetRoute& route_;
  int rank_;
  int32_t unit_ = kColumnGroup;
  Message sent_;      // [the samples' rank][served][sample]
  Message received_;  // [owner][served][sample]
};

}  // namespace

absl::StatusOr<std::unique_ptr<Hop>> NewSparseHop(Device& device, Stream& stream,
                                                  const ShardedTablesSpec& spec,
                                                  const SetRoute& route, int rank,
                                                  const PooledMatrices& owned) {
  auto hop = std::make_unique<SparseHop>(device, spec, route, rank, owned);
  SHOAL_RETURN_IF_ERROR(hop->LayOutSent(stream));
  SHOAL_RETURN_IF_ERROR(hop->LayOutReceived(stream));
  return hop;
}

}  // namespace shoal
