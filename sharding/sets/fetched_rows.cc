#include "sharding/sets/fetched_rows.h"

#include <algorithm>
#include <utility>

#include "kernels/profile/work.h"
#include "optim/rules/dense_gradient.h"

namespace shoal {

absl::Status FetchedRows::Build(Stream& stream) {
  for (int set = 0; set < std::ssize(routes_.sets); ++set) {
    const SetRoute& route = routes_.sets[set];
    for (const int feature : route.features) {
      if (route.is_local() || !spec_.IsSequence(feature)) continue;
      Sequence& sequence = sequences_.emplace_back(Sequence{.feature = feature, .set = set});
      for (int rank = 0; rank < world_.size(); ++rank) {
        const std::vector<Served>& all = route.served[rank];
        const auto found = std::ranges::find(all, feature, &Served::feature);
        sequence.served.push_back(found != all.end() ? &*found : nullptr);
        if (rank == world_.rank())
          sequence.local_feature = static_cast<int32_t>(found - all.begin());
      }
    }
  }
  std::ranges::sort(sequences_, {}, &Sequence::feature);

  LocalTablesSpec local = {.max_samples = samples(),
                           .vector_stride = spec_.destination.values.stride};
  for (Sequence& sequence : sequences_) {
    const Matrix& tokens = spec_.tokens[sequence.feature].values;
    const TableSpec& table = spec_.tables[spec_.features[sequence.feature].table];
    SHOAL_RETURN_IF_ERROR(CheckVectorValues(spec_.StartOf(tokens) + tokens.rows * tokens.stride));
    local.features.push_back({static_cast<int>(local.tables.size()), Pooling::kNone,
                              spec_.StartOf(tokens), tokens.stride});
    local.tables.push_back({.name = Cat(table.name, ", as fetched for a sequence"),
                            .rows = tokens.rows,
                            .dim = table.dim,
                            .optimizer = {.rule = SparseRule(DenseGradient::kName)},
                            .dtype = tokens.type,
                            .trainable = table.trainable});
    int64_t columns = 0;
    for (const Shard& shard : spec_.PlanOf(sequence.feature).shards) {
      if (shard.first_row == 0) columns += PaddedWidth(shard.cols);
    }
    sequence.message =
        storage_.New<std::byte>(tokens.rows * columns * SizeOf(spec_.wire.pooled_type()));
    most_tokens_ += tokens.rows;
  }
  zero_ = storage_.New<int32_t>(1);
  SHOAL_RETURN_IF_ERROR(WithContext(storage_.status(), "making room for the sequences' vectors"));
  local.shards = WholeShards(local.tables);
  SHOAL_ASSIGN_OR_RETURN(tables_, LocalTables::Create(device_, stream, std::move(local)));
  return absl::OkStatus();
}

void FetchedRows::LayOut(const Sequence& sequence, const BatchCounts& counts,
                         FetchedBatch::Sequence& layout) const {
  const DType type = spec_.wire.pooled_type();
  const auto bytes_for = [&](const Served* served, int asker) -> int64_t {
    if (served == nullptr) return 0;
    return counts.ids(asker)[served->source] * PaddedWidth(served->shard.cols) * SizeOf(type);
  };
  layout = {};
  std::vector<std::byte*> starts;  // By rank.
  std::byte* next = sequence.message;
  for (int peer = 0; peer < world_.size(); ++peer) {
    layout.served_bytes.push_back(bytes_for(sequence.served[world_.rank()], peer));
    layout.fetched_bytes.push_back(bytes_for(sequence.served[peer], world_.rank()));
    starts.push_back(std::exchange(next, next + layout.fetched_bytes.back()));
  }
  int64_t first_row = 0;
  for (const Shard& shard : spec_.PlanOf(sequence.feature).shards) {
    if (shard.first_row == 0) first_row = 0;
    const int64_t rows = counts.ids(world_.rank())[sequence.served[shard.rank]->source];
    Matrix* last = layout.pieces.empty() ? nullptr : &layout.pieces.back().message;
    // Row shards on rising ranks make one piece.
    if (shard.first_row > 0 && last->Block(last->rows, 0, 0, 0).data == starts[shard.rank]) {
      last->rows += rows;
    } else {
      layout.pieces.push_back(
          {{starts[shard.rank], type, rows, shard.cols, PaddedWidth(shard.cols)},
           first_row,
           shard.first_col});
    }
    first_row += rows;
  }
}

absl::Status FetchedRows::Load(Stream& stream, const Batch& batch, const BatchCounts& counts,
                               FetchedBatch& fetched) const {
  SHOAL_CHECK(batch.routed.size() == sequences_.size());
  SHOAL_RETURN_IF_ERROR(fetched.lengths.Reserve(device_, std::ssize(sequences_) * samples()));
  SHOAL_RETURN_IF_ERROR(fetched.slots.Reserve(device_, most_tokens_));
  SHOAL_RETURN_IF_ERROR(
      tables_->Reserve(fetched.ids, samples(), std::min(most_tokens_, kMaxIdsPerBatch)));
  fetched.sequences.resize(sequences_.size());
  fetched.ids.feature_ids.clear();
  int64_t done = 0;
  for (int64_t i = 0; i < std::ssize(sequences_); ++i) {
    const int feature = sequences_[i].feature;
    const int64_t tokens = batch.ids_per_feature[feature];
    SHOAL_CHECK(batch.routed[i].feature == feature && tokens <= spec_.tokens[feature].values.rows);
    stream.Copy(fetched.lengths.data() + i * samples(), batch.lengths.data() + feature * samples(),
                samples());
    stream.Copy(fetched.slots.data() + done, batch.routed[i].slots.data(), tokens);
    LayOut(sequences_[i], counts, fetched.sequences[i]);
    fetched.ids.feature_ids.push_back(tokens);
    done += tokens;
  }
  return tables_->Reserve(fetched.ids, samples(), done);
}

void FetchedRows::Prepare(Stream& stream, FetchedBatch& fetched, bool for_update) const {
  tables_->Resolve(stream, fetched.ids,
                   {fetched.lengths.data(), fetched.slots.data(), IdType::kInt32}, for_update);
  tables_->Group(stream, fetched.ids, for_update);
}

void FetchedRows::ListExchanges(std::span<const SetBatch> batches, const FetchedBatch& fetched,
                                bool gradients, std::vector<AllToAll>& exchanges) const {
  for (size_t i = 0; i < sequences_.size(); ++i) {
    const Sequence& sequence = sequences_[i];
    if (gradients && !spec_.tables[spec_.features[sequence.feature].table].trainable) continue;
    PooledMatrices own;
    if (sequence.served[world_.rank()] != nullptr) {
      own = sets_[sequence.set]->TokensOf(batches[sequence.set], sequence.local_feature);
    }
    const Messages shard = {gradients ? own.gradient.data : own.values.data,
                            fetched.sequences[i].served_bytes};
    const Messages sample = {sequence.message, fetched.sequences[i].fetched_bytes};
    exchanges.push_back(gradients ? AllToAll{sample, shard} : AllToAll{shard, sample});
  }
}

void FetchedRows::PlaceVectors(Stream& stream, const FetchedBatch& fetched) const {
  for (int i = 0; i < std::ssize(sequences_); ++i) {
    const TableView& table = tables_->ViewOf(i);
    const Matrix rows = {table.weights, table.storage, table.rows, table.dim(), table.dim()};
    for (const auto& [message, row, col] : fetched.sequences[i].pieces) {
      ConvertRows(stream, message, rows.Block(row, col, message.rows, message.cols));
    }
  }
  tables_->Lookup(stream, fetched.ids, spec_.destination.values);
}

// Every fetched row has a token, so its sum needs no clearing.
void FetchedRows::PackGradients(Stream& stream, const FetchedBatch& fetched,
                                const StepValues* step) const {
  const Matrix& gradient = spec_.destination.gradient;
  tables_->SumLongRuns(stream, fetched.ids, gradient);
  for (const UpdateRows& update : tables_->Updates(fetched.ids, gradient, step, zero_)) {
    stream.Launch(update);
  }
  Account(stream, [&] {
    KernelWork work = {"SumTokenGradients"};
    for (int i = 0; i < std::ssize(sequences_); ++i) {
      const int64_t row_bytes = tables_->ViewOf(i).dim() * SizeOf(gradient.type);
      work.bytes += static_cast<double>(fetched.ids.feature_ids[i] * row_bytes);
    }
    return work;
  });
  for (int i = 0; i < std::ssize(sequences_); ++i) {
    const TableView& table = tables_->ViewOf(i);
    if (!table.sums_gradients) continue;
    const Matrix sums = FloatMatrix(table.element_states, table.rows, table.dim());
    for (const auto& [message, row, col] : fetched.sequences[i].pieces) {
      ConvertRows(stream, sums.Block(row, col, message.rows, message.cols), message);
    }
  }
}

}  // namespace shoal
