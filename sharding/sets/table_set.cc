#include "sharding/sets/table_set.h"

#include "kernels/dense/tensor_ops.h"
#include "kernels/profile/work.h"

namespace shoal {

void ConvertRows(Stream& stream, const Matrix& from, const Matrix& to) {
  if (from.rows > 0) stream.Launch(Convert{from, to});
  Account(stream, [&] {
    const int64_t bytes = from.rows * from.cols * (SizeOf(from.type) + SizeOf(to.type));
    return KernelWork{"Convert", static_cast<double>(bytes)};
  });
}

absl::Status TableSet::BuildTables(Stream& stream, std::span<const Place> places,
                                   const Matrix& vectors) {
  samples_ = vectors.rows;
  LocalTablesSpec local = {.tables = spec_.tables,
                           .max_samples = samples_,
                           .vector_stride = vectors.stride,
                           .seed = spec_.seed,
                           .batches_in_flight = KnowsItsRowsAhead() ? spec_.batches_in_flight : 1,
                           .prepares_in_graphs = true,
                           .keys_are_hashes = true};
  std::vector<int> shard_of_table(spec_.tables.size(), -1);
  const auto add = [&](const Shard& shard, Pooling pooling, IdRole role) {
    int& index = shard_of_table[shard.table];
    if (index < 0) {
      index = static_cast<int>(local.shards.size());
      local.shards.push_back(shard);
    }
    const Place& place = places[local.features.size()];
    local.features.push_back({index, pooling, place.column, place.stride, role});
  };
  for (const Served& served : route_.served[world_.rank()]) {
    // A bucket is only part of a bag, so the sender has put the mean into the weights.
    Pooling pooling = spec_.features[served.feature].pooling;
    if (served.source != served.feature && pooling == Pooling::kMean) pooling = Pooling::kSum;
    add(served.shard, pooling, served.counted ? IdRole::kMerged : IdRole::kOccurrence);
  }
  std::vector<int32_t> drawn_lengths;
  for (const Drawn& drawn : route_.drawn[world_.rank()]) {
    add(drawn.shard, Pooling::kNone, IdRole::kDrawn);
    drawn_lengths.push_back(static_cast<int32_t>(drawn.count));
    drawn_lengths.resize(drawn_lengths.size() + samples_ - 1);
  }
  SHOAL_RETURN_IF_ERROR(drawn_lengths_.Assign(device_, stream, drawn_lengths));
  if (tables_ != nullptr) return tables_->GrowTo(stream, samples_);
  SHOAL_ASSIGN_OR_RETURN(tables_, LocalTables::Create(device_, stream, std::move(local)));
  return absl::OkStatus();
}

absl::Status TableSet::BuildWholeTables(Stream& stream) {
  const std::vector<Served>& served = route_.served[world_.rank()];
  const int64_t features = std::ssize(served) + std::ssize(route_.drawn[world_.rank()]);
  std::vector<Place> places;
  for (int32_t i = 0; i < features; ++i) {
    if (i < std::ssize(served) && !served[i].is_sequence) {
      places.push_back({spec_.feature_columns[served[i].feature]});
      continue;
    }
    const Matrix tokens = TokensOf({}, i).values;
    places.push_back({spec_.StartOf(tokens), tokens.stride});
    SHOAL_RETURN_IF_ERROR(CheckVectorValues(places.back().column + tokens.rows * tokens.stride));
  }
  return BuildTables(stream, places, spec_.destination.values);
}

PooledMatrices TableSet::TokensOf(const SetBatch& /*batch*/, int32_t feature) const {
  const std::vector<Served>& served = route_.served[world_.rank()];
  const auto narrowed = [](const PooledMatrices& all, const Shard& shard) {
    return PooledMatrices{all.values.Columns(0, shard.cols), all.gradient.Columns(0, shard.cols)};
  };
  if (feature < std::ssize(served)) {
    return narrowed(spec_.tokens[served[feature].feature], served[feature].shard);
  }
  const Drawn& drawn = route_.drawn[world_.rank()][feature - served.size()];
  return narrowed(spec_.negatives[drawn.task].vectors, drawn.shard);
}

// Until they are drawn, and in a batch that does not train, the negatives all have the id 0.
absl::Status TableSet::ReserveIds(Stream& stream, const BagBuffers& bags, SetBatch& batch) const {
  SHOAL_RETURN_IF_ERROR(tables_->Reserve(batch.ids, samples_, bags.id_count()));
  const int64_t drawn = route_.DrawnIds(world_.rank());
  if (drawn == 0) return absl::OkStatus();
  const BagsOut out = bags.out();
  const int64_t id_bytes = BagFormat{out.type}.id_bytes();
  stream.Copy(out.lengths + bags.bag_count() - drawn_lengths_.size(), drawn_lengths_.data(),
              drawn_lengths_.size());
  stream.ZeroBytes(static_cast<std::byte*>(out.ids) + (bags.id_count() - drawn) * id_bytes,
                   drawn * id_bytes);
  return absl::OkStatus();
}

}  // namespace shoal
