#include "sharding/sets/owned_tables.h"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/profile/work.h"
#include "kernels/runtime/batch.h"

namespace shoal {
namespace {

// The features that a node's shards serve, each with its columns in the matrix of the node's sums.
std::map<int, ColumnPiece> SummedFeatures(const SetRoute& route, std::span<const int> members) {
  std::map<int, ColumnPiece> features;
  for (const int member : members) {
    for (const Served& served : route.served[member]) {
      if (!served.is_sequence) features[served.feature].width = served.shard.cols;
    }
  }
  int column = 0;
  for (auto& [feature, piece] : features)
    piece.column = std::exchange(column, column + piece.width);
  return features;
}

}  // namespace

absl::Status OwnedTables::Build(Stream& stream) {
  std::vector<Place> places;
  int width = 0;
  for (const Served& served : route_.served[world_.rank()]) {
    places.push_back(served.is_sequence ? Place{.stride = PaddedWidth(served.shard.cols)}
                                        : Place{std::exchange(width, width + served.shard.cols)});
  }
  for (const Drawn& drawn : route_.drawn[world_.rank()]) {
    places.push_back({.stride = PaddedWidth(drawn.shard.cols)});
  }
  owned_ = NewMatrices(spec_.global_batch, width);
  SHOAL_RETURN_IF_ERROR(storage_.status());
  SHOAL_RETURN_IF_ERROR(BuildTables(stream, places, owned_.values));
  const auto is_sequence = [this](int feature) { return spec_.IsSequence(feature); };
  has_tokens_ = std::ranges::any_of(route_.features, is_sequence) ||
                !std::ranges::all_of(route_.drawn, &std::vector<Drawn>::empty);
  if (std::ranges::all_of(route_.features, is_sequence)) return absl::OkStatus();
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
    for (const Served& served : route_.served[peer]) {
      if (served.is_sequence) continue;
      pieces.push_back(
          {spec_.feature_columns[served.feature] + served.shard.first_col, served.shard.cols});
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
      if (!served.is_sequence) inside.pieces_from[member].push_back(summed.at(served.feature));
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

std::vector<Matrix> OwnedTables::TokenShapes(const BatchCounts& counts, int rank) const {
  std::vector<Matrix> shapes;
  const auto add = [&](int64_t rows, const Shard& shard) {
    shapes.push_back({nullptr, owned_.values.type, rows, shard.cols, PaddedWidth(shard.cols)});
  };
  for (const Served& served : route_.served[rank]) {
    int64_t rows = 0;
    for (int sender = 0; served.is_sequence && sender < world_.size(); ++sender) {
      rows += counts.ids(sender)[served.source];
    }
    add(rows, served.shard);
  }
  for (const Drawn& drawn : route_.drawn[rank]) add(drawn.count, drawn.shard);
  return shapes;
}

int64_t OwnedTables::PooledValues(int rank) const {
  int64_t width = 0;
  for (const Served& served : route_.served[rank]) {
    if (!served.is_sequence) width += served.shard.cols;
  }
  return spec_.global_batch * PaddedWidth(width);
}

bool OwnedTables::MayGrow(const BatchCounts& counts, SetBatch& batch) const {
  if (!has_tokens_) return false;
  batch.tokens.room.resize(world_.size());
  bool grows = false;
  for (int rank = 0; rank < world_.size(); ++rank) {
    int64_t values = 0;
    for (const Matrix& shape : TokenShapes(counts, rank)) values += shape.rows * shape.stride;
    const int64_t pooled = PooledValues(rank);
    if (values == 0 || pooled + values <= batch.tokens.room[rank]) continue;
    // No room passes the limit, so all ranks learn of a batch that does.
    const int64_t most = std::max<int64_t>(pooled + values, UINT32_MAX);
    batch.tokens.room[rank] = std::min(pooled + values + values / 4, most);
    grows = true;
  }
  return grows;
}

absl::Status OwnedTables::SizeMessages(Stream& stream, const BatchCounts& counts,
                                       SetBatch& batch) const {
  if (last_hop_ != nullptr) SHOAL_RETURN_IF_ERROR(last_hop_->Size(counts, batch.hop));
  if (!has_tokens_) return absl::OkStatus();
  ServedTokens& tokens = batch.tokens;
  const int64_t room = tokens.room[world_.rank()];
  const int64_t value_bytes = SizeOf(owned_.values.type);
  const int64_t features = std::ssize(tables().features());
  SHOAL_RETURN_IF_ERROR(CheckVectorValues(room));
  if (tokens.vectors.size() < room * value_bytes) {
    SHOAL_RETURN_IF_ERROR(tokens.vectors.Allocate(device_, room * value_bytes));
  }
  SHOAL_RETURN_IF_ERROR(tokens.staged_features.Reserve(device_, features, Memory::kStaging));
  SHOAL_RETURN_IF_ERROR(tokens.features.Reserve(device_, features));
  tokens.matrices = TokenShapes(counts, world_.rank());
  int64_t start = PooledValues(world_.rank());
  for (int64_t i = 0; i < features; ++i) {
    FeatureView& feature = tokens.staged_features.data()[i] = tables().features()[i];
    Matrix& matrix = tokens.matrices[i];
    if (matrix.rows == 0) continue;
    feature.column = static_cast<uint32_t>(start);
    matrix.data = tokens.vectors.data() + start * value_bytes;
    start += matrix.rows * matrix.stride;
  }
  stream.Copy(tokens.features.data(), tokens.staged_features.data(), features);
  batch.ids.grouping.resolved.bags.features = tokens.features.data();
  return absl::OkStatus();
}

Matrix OwnedTables::AtTokens(const SetBatch& batch) const {
  Matrix matrix = owned_.values;
  matrix.data = batch.tokens.vectors.data();
  return matrix;
}

void OwnedTables::Pool(Stream& stream, const SetBatch& batch) const {
  tables().Lookup(stream, batch.ids, owned_.values, AtTokens(batch));
  if (first_hop() == nullptr) return;
  first_hop()->Move(stream, batch.hop, HopSide::kSender, /*to_message=*/true);
}

void OwnedTables::RelayVectors(Stream& stream, const SetBatch& batch) const {
  if (node_hop_ == nullptr) return;
  node_hop_->Move(stream, batch.hop, HopSide::kReceiver, /*to_message=*/false);
  last_hop_->Move(stream, batch.hop, HopSide::kSender, /*to_message=*/true);
}

void OwnedTables::PlaceVectors(Stream& stream, const SetBatch& batch) const {
  if (last_hop_ == nullptr) return;
  last_hop_->Move(stream, batch.hop, HopSide::kReceiver, /*to_message=*/false);
}

void OwnedTables::PackGradients(Stream& stream, const SetBatch& batch) const {
  if (last_hop_ == nullptr) return;
  last_hop_->Move(stream, batch.hop, HopSide::kReceiver, /*to_message=*/true);
}

void OwnedTables::RelayGradients(Stream& stream, const SetBatch& batch) const {
  if (node_hop_ == nullptr) return;
  last_hop_->Move(stream, batch.hop, HopSide::kSender, /*to_message=*/false);
  node_hop_->Move(stream, batch.hop, HopSide::kReceiver, /*to_message=*/true);
}

void OwnedTables::Update(Stream& stream, const SetBatch& batch, const StepValues* step,
                         const int32_t* skip) const {
  if (first_hop() != nullptr) {
    first_hop()->Move(stream, batch.hop, HopSide::kSender, /*to_message=*/false);
  }
  Matrix gradient = owned_.gradient;
  if (batch.tokens.vectors.size() > 0) {
    gradient = AtTokens(batch);
    const int64_t bytes = gradient.rows * gradient.stride * SizeOf(gradient.type);
    stream.Copy(gradient.At<std::byte>(0), owned_.gradient.At<std::byte>(0), bytes);
    Account(stream, [&] { return KernelWork{"Copy", 2 * static_cast<double>(bytes)}; });
  }
  tables().Update(stream, batch.ids, gradient, step, skip);
}

}  // namespace shoal
