#include <algorithm>
#include <cstring>

#include "engine/c_api/tables/table_state.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "engine/saved/tensors/tensor_io.h"
#include "sharding/tables/table_shard.h"

namespace shoal {
namespace {

// Some columns of the rows that one shard has of a tensor.
struct StatePiece {
  struct Place {
    DType type;
    int64_t first_col;
    int64_t whole_cols;  // 0 for a tensor of one dimension.
  };

  std::string part;
  Place place = {};
  HostTensor values;
};

absl::StatusOr<std::vector<StatePiece>> ReadPieces(const TableSpec& table, const OwnShard& shard,
                                                   Device& device, Stream& stream) {
  HeldKeys held;
  if (shard.keyed) {
    SHOAL_ASSIGN_OR_RETURN(held, shard.keyed->ReadKeys(stream));
  }
  const int64_t rows = shard.keyed ? std::ssize(held.keys) : shard.view.rows;
  std::vector<StatePiece> pieces;
  for (const NamedTensor& tensor : ShardTensors(table, shard.view)) {
    const Matrix& stored = tensor.values;
    HostTensor values = {stored.type, {rows, stored.cols}};
    values.bytes.resize(rows * stored.cols * SizeOf(stored.type));
    for (int64_t done = 0; done < rows; done += RowsPerBlock(stored)) {
      const int64_t count = std::min(RowsPerBlock(stored), rows - done);
      SHOAL_RETURN_IF_ERROR(GatherRows(stored.Block(shard.keyed ? 0 : done, 0, count, stored.cols),
                                       values.matrix().Block(done, 0, count, stored.cols),
                                       shard.keyed ? &held.rows[done] : nullptr, device, stream));
    }
    pieces.push_back({tensor.name.substr(tensor.name.rfind('.') + 1),
                      {stored.type, tensor.first_col, tensor.cols},
                      std::move(values)});
  }
  if (!shard.keyed) return pieces;

  const auto add = [&](std::string_view part, DType type, const auto& values, int64_t cols) {
    const int64_t width = std::max<int64_t>(cols, 1);
    pieces.push_back({std::string(part),
                      {type, 0, cols},
                      HostTensor::Of(type, {std::ssize(values) / width, width}, values)});
  };
  // A frozen table does not note the use of its rows, which must not look stale for that.
  if (!table.trainable) std::ranges::fill(held.idle_steps, 0);
  add(kKeysPart, DType::kUint64, held.keys, 0);
  add(kIdleStepsPart, DType::kUint32, held.idle_steps, 0);
  if (table.min_count == 1) return pieces;
  SHOAL_ASSIGN_OR_RETURN(const IdSketch sketch, shard.keyed->ReadSketch(stream));
  add(kCountPlacesPart, DType::kUint64, sketch.places, 0);
  add(kCountWordsPart, DType::kUint32, sketch.words, CountCell::kWords);
  return pieces;
}

void BroadcastPieces(const World& world, int root, std::vector<StatePiece>& pieces) {
  std::vector<StatePiece::Place> places(pieces.size());
  std::ranges::transform(pieces, places.begin(), &StatePiece::place);
  world.Broadcast(places, root);
  pieces.resize(places.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    pieces[i].place = places[i];
    pieces[i].values.type = places[i].type;
    world.Broadcast(pieces[i].part, root);
    world.Broadcast(pieces[i].values.shape, root);
    world.Broadcast(pieces[i].values.bytes, root);
  }
}

// Shards come in order, so a piece with the first columns starts new rows, and any other lies
// beside the last rows.
void AddPiece(StatePiece piece, int64_t expected_rows, TensorsByPart& tensors) {
  const auto [type, first_col, whole_cols] = piece.place;
  auto entry = std::ranges::find(tensors, piece.part, &TensorsByPart::value_type::first);
  if (entry == tensors.end()) {
    entry = tensors.insert(entry, {piece.part, {type, {0}}});
    if (whole_cols > 0) entry->second.shape.push_back(whole_cols);
  }
  HostTensor& whole = entry->second;
  const Matrix values = piece.values.matrix();
  const int64_t row_bytes = whole.matrix().cols * SizeOf(type);
  if (first_col == 0) whole.shape[0] += values.rows;
  if (whole.bytes.empty() && values.cols == whole.matrix().cols) {
    whole.bytes = std::move(piece.values.bytes);
    return;
  }
  whole.bytes.reserve(expected_rows * row_bytes);
  whole.bytes.resize(whole.shape[0] * row_bytes);
  const Matrix to =
      whole.matrix().Block(whole.shape[0] - values.rows, first_col, values.rows, values.cols);
  for (int64_t row = 0; row < values.rows; ++row) {
    std::memcpy(to.Block(row, 0, 1, to.cols).data, values.Block(row, 0, 1, to.cols).data,
                to.cols * SizeOf(type));
  }
}

}  // namespace

absl::StatusOr<TensorsByPart> ReadTableState(const TableSpec& table, const TablePlan& plan,
                                             const std::optional<OwnShard>& own, const World& world,
                                             Device& device, Stream& stream) {
  TensorsByPart tensors;
  const bool is_replicated = plan.sharding == Sharding::kReplicated;
  for (const Shard& shard : plan.shards) {
    absl::StatusOr<std::vector<StatePiece>> read = std::vector<StatePiece>();
    if (is_replicated || shard.rank == world.rank()) read = ReadPieces(table, *own, device, stream);
    SHOAL_ASSIGN_OR_RETURN(std::vector<StatePiece> pieces, world.Agree(std::move(read)));
    if (!is_replicated) BroadcastPieces(world, shard.rank, pieces);
    for (StatePiece& piece : pieces) {
      AddPiece(std::move(piece), table.keyed ? 0 : table.rows, tensors);
    }
  }
  if (table.min_count > 1) {
    tensors.emplace_back(
        kCountForPart,
        HostTensor::Of(DType::kUint64, {2}, std::vector<int64_t>{table.rows, table.min_count}));
  }
  return tensors;
}

}  // namespace shoal
