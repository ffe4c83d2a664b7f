#include "sharding/id_exchange.h"

#include <algorithm>
#include <numeric>

namespace shoal {
namespace {

// The arguments of a JaggedPermute, worked out on the host.
class Permutation {
 public:
  void AddInput(int64_t length) { input_offsets_.push_back(input_offsets_.back() + length); }
  void AddOutput(int64_t input) {
    permute_.push_back(input);
    output_offsets_.push_back(output_offsets_.back() + input_offsets_[input + 1] -
                              input_offsets_[input]);
  }

  int64_t input_elements() const { return input_offsets_.back(); }
  int64_t output_elements() const { return output_offsets_.back(); }
  int64_t words() const {
    return std::ssize(permute_) + std::ssize(input_offsets_) + std::ssize(output_offsets_);
  }

  // Writes the words to `host`, and returns the operation that reads their copy at `device`.
  JaggedPermute Write(int64_t* host, const int64_t* device, int element_bytes, const void* input,
                      void* output) const {
    for (const auto* part : {&permute_, &input_offsets_, &output_offsets_}) {
      host = std::ranges::copy(*part, host).out;
    }
    return {.permute = device,
            .segments = std::ssize(permute_),
            .input_offsets = device + permute_.size(),
            .output_offsets = device + permute_.size() + input_offsets_.size(),
            .elements = output_elements(),
            .element_bytes = element_bytes,
            .input = input,
            .output = output};
  }

 private:
  std::vector<int64_t> permute_;
  std::vector<int64_t> input_offsets_ = {0};
  std::vector<int64_t> output_offsets_ = {0};
};

}  // namespace

absl::Status IdExchange::Run(Stream& stream, const Batch& batch, Delivery& out) {
  const int64_t features = std::ssize(batch.ids_per_feature);
  const std::vector<int64_t> ids = world_.AllGather<int64_t>(batch.ids_per_feature);
  std::vector<int64_t> bags;
  out.id_count = 0;
  for (int sender = 0; sender < world_.size(); ++sender) {
    bags.insert(bags.end(), features, SliceSize(global_batch_, sender, world_.size()));
    for (const ShardFeature& served : plan_.served[world_.rank()]) {
      out.id_count += ids[sender * features + served.feature];
    }
  }
  const int64_t owned_bags = std::ssize(plan_.served[world_.rank()]) * global_batch_;
  SHOAL_RETURN_IF_ERROR(out.lengths.Reserve(device_, owned_bags));
  SHOAL_RETURN_IF_ERROR(out.ids.Reserve(device_, out.id_count));
  // Collectives run in the order of their calls, so an upload between two of them would hold up
  // those of the running step.
  SHOAL_RETURN_IF_ERROR(Pack(stream, bags, sizeof(int32_t), batch.lengths.data(),
                             out.lengths.data(), out.staging[0], routes_[0]));
  SHOAL_RETURN_IF_ERROR(Pack(stream, ids, sizeof(int64_t), batch.ids.data(), out.ids.data(),
                             out.staging[1], routes_[1]));
  if (weighted_) {
    SHOAL_RETURN_IF_ERROR(out.weights.Reserve(device_, out.id_count));
    SHOAL_RETURN_IF_ERROR(Pack(stream, ids, sizeof(float), batch.id_weights.data(),
                               out.weights.data(), out.staging[2], routes_[2]));
  }
  if (world_.size() == 1) return absl::OkStatus();
  const std::span<Route> routes(routes_.data(), weighted_ ? 3 : 2);
  for (const Route& route : routes) {
    collectives_.AllToAll(stream, {route.sent.data(), route.send_bytes},
                          {route.received.data(), route.receive_bytes});
  }
  for (const Route& route : routes) stream.Launch(route.arrival);
  return absl::OkStatus();
}

absl::Status IdExchange::Pack(Stream& stream, const std::vector<int64_t>& counts, int element_bytes,
                              const void* from, void* to, Buffer<int64_t>& staging, Route& route) {
  const int ranks = world_.size();
  const auto* source = static_cast<const std::byte*>(from);
  if (ranks == 1) {
    const int64_t elements = std::accumulate(counts.begin(), counts.end(), int64_t{0});
    stream.Copy(static_cast<std::byte*>(to), source, elements * element_bytes);
    return absl::OkStatus();
  }

  const int64_t features = std::ssize(counts) / ranks;
  const std::vector<ShardFeature>& owned = plan_.served[world_.rank()];
  Permutation by_owner;
  Permutation by_feature;
  route.send_bytes.assign(ranks, 0);
  route.receive_bytes.assign(ranks, 0);
  const int64_t* mine = &counts[world_.rank() * features];
  for (int64_t feature = 0; feature < features; ++feature) by_owner.AddInput(mine[feature]);
  for (int peer = 0; peer < ranks; ++peer) {
    for (const ShardFeature& served : plan_.served[peer]) {
      by_owner.AddOutput(served.feature);
      route.send_bytes[peer] += mine[served.feature] * element_bytes;
    }
    for (const ShardFeature& served : owned) {
      by_feature.AddInput(counts[peer * features + served.feature]);
      route.receive_bytes[peer] += counts[peer * features + served.feature] * element_bytes;
    }
  }
  for (int64_t i = 0; i < std::ssize(owned); ++i) {
    for (int peer = 0; peer < ranks; ++peer) by_feature.AddOutput(peer * std::ssize(owned) + i);
  }

  const int64_t first_words = by_owner.words();
  const int64_t words = first_words + by_feature.words();
  SHOAL_RETURN_IF_ERROR(staging.Reserve(device_, words, Memory::kStaging));
  SHOAL_RETURN_IF_ERROR(route.segments.Reserve(device_, words));
  SHOAL_RETURN_IF_ERROR(route.slice.Reserve(device_, by_owner.input_elements() * element_bytes));
  SHOAL_RETURN_IF_ERROR(route.sent.Reserve(device_, by_owner.output_elements() * element_bytes));
  SHOAL_RETURN_IF_ERROR(
      route.received.Reserve(device_, by_feature.input_elements() * element_bytes));
  const JaggedPermute before = by_owner.Write(staging.data(), route.segments.data(), element_bytes,
                                              route.slice.data(), route.sent.data());
  route.arrival =
      by_feature.Write(staging.data() + first_words, route.segments.data() + first_words,
                       element_bytes, route.received.data(), to);

  stream.Copy(route.segments.data(), staging.data(), words);
  stream.Copy(route.slice.data(), source, by_owner.input_elements() * element_bytes);
  stream.Launch(before);
  return absl::OkStatus();
}

}  // namespace shoal
