#include "sharding/sets/owned_tables.h"

#include <map>

#include "kernels/runtime/batch.h"

namespace shoal {
namespace {

// The features that a node's shards serve, each with its columns in the matrix of the node's sums.
std::map<int, ColumnPiece> SummedFeatures(const SetRoute& route, std::span<const int> members) {
  std::map<int, ColumnPiece> features;
  for (const int member : members) {
    for (const Served& served : route.served[member]) {
      features[served.feature].width = served.shard.cols;
    }
  }
  int column = 0;
  for (auto& [feature, piece] : features)
    piece.column = std::exchange(column, column + piece.width);
  return features;
}

}  // namespace

absl::Status OwnedTables::Build(Stream& stream) {
  std::vector<int> columns;
  int width = 0;
  for (const Served& served : route_.served[world_.rank()]) {
    columns.push_back(std::exchange(width, width + served.shard.cols));
  }
  owned_ = NewMatrices(spec_.global_batch, width);
  SHOAL_RETURN_IF_ERROR(storage_.status());
  SHOAL_RETURN_IF_ERROR(BuildTables(stream, columns, owned_.values));
  if (route_.kind == SetKind::kDirect) return BuildDirectHop(stream);
  if (route_.kind == SetKind::kRelayed) return BuildRelayedHops(stream);
  SHOAL_ASSIGN_OR_RETURN(last_hop_,
                         NewSparseHop(device_, stream, spec_, route_, world_.rank(), owned_));
  return absl::OkStatus();
}

PooledMatrices OwnedTables::NewMatrices(int64_t rows, int width) {
  const DType type = spec_.wire.pooled_type();
  return {storage_.NewMatrix(type, rows, width), storage_.NewMatrix(type, rows, width)};
}

absl::Status OwnedTables::BuildDirectHop(Stream& stream) {
  DenseHopSpec hop = {.sender = owned_, .receiver = spec_.destination};
  for (int peer = 0; peer < world_.size(); ++peer) {
    hop.rows_to.push_back(SliceSize(spec_.global_batch, peer, world_.size()));
    std::vector<ColumnPiece>& pieces = hop.pieces_from.emplace_back();
    for (const auto& [feature, shard, source] : route_.served[peer]) {
      pieces.push_back({spec_.feature_columns[feature] + shard.first_col, shard.cols});
    }
  }
  SHOAL_ASSIGN_OR_RETURN(last_hop_, NewDenseHop(device_, stream, spec_.wire, hop));
  return absl::OkStatus();
}

// As a relay, this rank adds up its node's vectors for the samples of a few ranks.
absl::Status OwnedTables::BuildRelayedHops(Stream& stream) {
  const Topology& topology = world_.topology();
  const int node = topology.node_of(world_.rank());
  const DenseHopSpec empty = {.rows_to = std::vector<int64_t>(world_.size()),
                              .pieces_from = std::vector<std::vector<ColumnPiece>>(world_.size())};
  DenseHopSpec inside = empty;
  DenseHopSpec last = empty;
  for (int peer = 0; peer < world_.size(); ++peer) {
    const int64_t samples = SliceSize(spec_.global_batch, peer, world_.size());
    const int relay = route_.Relay(topology, node, peer);
    inside.rows_to[relay] += samples;
    if (relay == world_.rank()) last.rows_to[peer] = samples;
  }
  const std::map<int, ColumnPiece> summed = SummedFeatures(route_, topology.members(node));
  for (const int member : topology.members(node)) {
    for (const Served& served : route_.served[member]) {
      inside.pieces_from[member].push_back(summed.at(served.feature));
    }
  }
  for (int other = 0; other < topology.nodes(); ++other) {
    for (const auto& [feature, piece] : SummedFeatures(route_, topology.members(other))) {
      last.pieces_from[route_.Relay(topology, other, world_.rank())].push_back(
          {spec_.feature_columns[feature], piece.width});
    }
  }

  int width = 0;
  for (const auto& [feature, piece] : summed) width += piece.width;
  inside.sender = owned_;
  inside.receiver = last.sender = NewMatrices(inside.rows_to[world_.rank()], width);
  inside.inside_node = true;
  last.receiver = spec_.destination;
  SHOAL_RETURN_IF_ERROR(storage_.status());
  SHOAL_ASSIGN_OR_RETURN(node_hop_, NewDenseHop(device_, stream, spec_.wire, inside));
  SHOAL_ASSIGN_OR_RETURN(last_hop_, NewDenseHop(device_, stream, spec_.wire, last));
  return absl::OkStatus();
}

void OwnedTables::Pool(Stream& stream, const SetBatch& batch) const {
  tables().Lookup(stream, batch.ids, owned_.values);
  first_hop().Move(stream, batch.hop, HopSide::kSender, /*to_message=*/true);
}

void OwnedTables::RelayVectors(Stream& stream, const SetBatch& batch) const {
  if (node_hop_ == nullptr) return;
  node_hop_->Move(stream, batch.hop, HopSide::kReceiver, /*to_message=*/false);
  last_hop_->Move(stream, batch.hop, HopSide::kSender, /*to_message=*/true);
}

void OwnedTables::PlaceVectors(Stream& stream, const SetBatch& batch) const {
  last_hop_->Move(stream, batch.hop, HopSide::kReceiver, /*to_message=*/false);
}

void OwnedTables::PackGradients(Stream& stream, const SetBatch& batch) const {
  last_hop_->Move(stream, batch.hop, HopSide::kReceiver, /*to_message=*/true);
}

void OwnedTables::RelayGradients(Stream& stream, const SetBatch& batch) const {
  if (node_hop_ == nullptr) return;
  last_hop_->Move(stream, batch.hop, HopSide::kSender, /*to_message=*/false);
  node_hop_->Move(stream, batch.hop, HopSide::kReceiver, /*to_message=*/true);
}

void OwnedTables::Update(Stream& stream, const SetBatch& batch, const StepValues* step,
                         const int32_t* skip) const {
  first_hop().Move(stream, batch.hop, HopSide::kSender, /*to_message=*/false);
  tables().Update(stream, batch.ids, owned_.gradient, step, skip);
}

}  // namespace shoal
