#include "sharding/local_tables.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "kernels/jagged.h"
#include "kernels/runtime/batch.h"
#include "kernels/tensor_ops.h"
#include "optim/update_rows.h"

namespace shoal {
namespace {

std::string TensorName(const TableSpec& table, std::string_view part) {
  return Cat("tables.", table.name, ".", part);
}

int BitsFor(int64_t value) { return std::bit_width(static_cast<uint64_t>(value)); }

}  // namespace

LocalTables::LocalTables(Device& device, LocalTablesSpec spec)
    : device_(device), spec_(std::move(spec)), storage_(device) {}

absl::StatusOr<std::unique_ptr<LocalTables>> LocalTables::Create(Device& device, Stream& stream,
                                                                 LocalTablesSpec spec) {
  if (spec.samples * spec.pooled_stride > std::numeric_limits<uint32_t>::max()) {
    return BadInput("a batch of ", spec.samples, " by ", spec.pooled_stride,
                    " pooled columns passes the limit of 2^32 values on one rank; lower "
                    "train.batch or add ranks");
  }
  std::unique_ptr<LocalTables> tables(new LocalTables(device, std::move(spec)));
  tables->OrderShards();
  SHOAL_RETURN_IF_ERROR(tables->AllocateShards(stream));
  SHOAL_RETURN_IF_ERROR(tables->DescribeFeatures(stream));
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  return tables;
}

// Puts the shards of each group side by side, so that its runs are too once the ids are sorted.
void LocalTables::OrderShards() {
  std::vector<bool> aligned(spec_.shards.size(), spec_.pooled_stride % 4 == 0);
  for (const LocalTablesSpec::Feature& feature : spec_.features) {
    if (feature.column % 4 != 0) aligned[feature.shard] = false;
  }
  std::vector<std::vector<int>> members;
  for (int shard = 0; shard < std::ssize(spec_.shards); ++shard) {
    if (spec_.shards[shard].rank != spec_.rank) continue;
    const int dim = spec_.shards[shard].cols;
    const int layout = RowLayoutFor(dim, aligned[shard] && dim % 4 == 0);
    const Optimizer& optimizer = TableOf(shard).optimizer;
    const auto fits = [&](const Group& g) {
      return g.layout == layout && g.optimizer == optimizer;
    };
    const size_t group = std::ranges::find_if(groups_, fits) - groups_.begin();
    if (group == groups_.size()) groups_.push_back({.layout = layout, .optimizer = optimizer});
    members.resize(groups_.size());
    members[group].push_back(shard);
  }
  for (size_t group = 0; group < groups_.size(); ++group) {
    groups_[group].first_table = static_cast<int32_t>(shard_of_.size());
    shard_of_.insert(shard_of_.end(), members[group].begin(), members[group].end());
    groups_[group].end_table = static_cast<int32_t>(shard_of_.size());
  }
}

absl::Status LocalTables::AllocateShards(Stream& stream) {
  for (const int index : shard_of_) {
    const Shard& shard = spec_.shards[index];
    const TableSpec& table = TableOf(index);
    const RuleInfo& rule = SparseRules()[table.optimizer.rule];
    views_.push_back(
        {.weights = storage_.New<float>(shard.rows * shard.cols),
         .element_states = storage_.New<float>(shard.rows * shard.cols * rule.element_states),
         .row_states = storage_.New<float>(shard.rows * rule.row_states),
         .first_row = shard.first_row,
         .rows = shard.rows,
         .first_key = total_rows_,
         .dim = shard.cols});
    total_rows_ += shard.rows;
    if (!storage_.status().ok()) {
      return BadInput("table '", table.name, "' does not fit: ", storage_.status().message(),
                      "; lower its rows or dim, choose an optimizer with less state, or add ranks");
    }
  }
  // Only now, so that a model which cannot fit is refused before any page is touched.
  for (size_t i = 0; i < views_.size(); ++i) {
    const Shard& shard = spec_.shards[shard_of_[i]];
    const TableSpec& table = TableOf(shard_of_[i]);
    stream.Launch(FillUniform{.values = FloatMatrix(views_[i].weights, shard.rows, shard.cols),
                              .first_row = shard.first_row,
                              .first_col = shard.first_col,
                              .key = RandomBits(spec_.seed, HashName(TensorName(table, "weight"))),
                              .range = table.init_range});
  }
  return device_views_.Assign(device_, stream, views_);
}

absl::Status LocalTables::DescribeFeatures(Stream& stream) {
  std::vector<int32_t> view_of(spec_.shards.size());
  for (int32_t i = 0; i < std::ssize(shard_of_); ++i) view_of[shard_of_[i]] = i;
  std::vector<FeatureView> features;
  for (const LocalTablesSpec::Feature& feature : spec_.features) {
    SHOAL_CHECK(spec_.shards[feature.shard].rank == spec_.rank);
    features.push_back({view_of[feature.shard], feature.column, feature.pooling});
  }
  for (Group& group : groups_) {
    std::vector<int32_t> selected;
    for (int32_t i = 0; i < std::ssize(features); ++i) {
      const int32_t table = features[i].table;
      if (table >= group.first_table && table < group.end_table) selected.push_back(i);
    }
    SHOAL_RETURN_IF_ERROR(group.features.Assign(device_, stream, selected));
  }
  return device_features_.Assign(device_, stream, features);
}

absl::Status LocalTables::Reserve(IdBatch& batch, int64_t id_count) const {
  // A sort key holds a row's number and a position.
  const int64_t limit =
      std::min(kMaxIdsPerBatch, (int64_t{1} << std::min(62, 64 - BitsFor(total_rows_))) - 1);
  if (id_count > limit) {
    return BadInput("a batch has ", id_count, " ids for one rank, and the limit is ", limit,
                    "; lower train.batch or add ranks");
  }
  if (!batch.storage.has_value() || id_count > batch.capacity) {
    batch.capacity = id_count + id_count / 4 + 1;
    Allocate(batch);
  }
  batch.id_count = static_cast<int32_t>(id_count);
  batch.grouping.resolved.id_count = batch.id_count;
  batch.grouping.resolved.position_bits = BitsFor(id_count);
  return WithContext(batch.storage->status(), Cat("making room for ", id_count, " ids"));
}

void LocalTables::Allocate(IdBatch& batch) const {
  Arena& arena = batch.storage.emplace(device_);
  const int64_t ids = batch.capacity;
  const int64_t bags = std::ssize(spec_.features) * spec_.samples;
  const int64_t pieces = MaxPieces(ids);
  int64_t sum_stride = 0;
  for (const TableView& view : views_) sum_stride = std::max(sum_stride, RoundUp(view.dim, 4));

  batch.lengths = arena.New<int32_t>(bags);
  batch.ids = arena.New<int64_t>(ids);
  batch.id_weights = arena.New<float>(spec_.id_weights ? ids : 0);
  batch.offsets = arena.New<int32_t>(bags + 1);
  batch.host_bad_mark = arena.New<int32_t>(1, Memory::kStaging);
  batch.grouping = {
      .resolved = {.bags = {.tables = device_views_.data(),
                            .features = device_features_.data(),
                            .table_count = static_cast<int32_t>(views_.size()),
                            .feature_count = static_cast<int32_t>(spec_.features.size()),
                            .samples = static_cast<int32_t>(spec_.samples),
                            .offsets = batch.offsets,
                            .id_weights = batch.id_weights},
                   .ids = batch.ids,
                   .total_rows = total_rows_,
                   .slots = arena.New<int64_t>(ids),
                   .bag_of = arena.New<int32_t>(ids),
                   .keys = arena.New<uint64_t>(ids),
                   .bad_mark = arena.New<int32_t>(1)},
      .pooled_stride = spec_.pooled_stride,
      .spare_keys = arena.New<uint64_t>(ids),
      .run_starts = arena.New<int32_t>(ids),
      .run_count = arena.New<int32_t>(1),
      .groups = {.occurrences = arena.New<Occurrence>(ids),
                 .runs = arena.New<Run>(ids),
                 .first_run = arena.New<int32_t>(std::ssize(views_) + 1),
                 .pieces = arena.New<Piece>(pieces),
                 .piece_count = arena.New<int32_t>(1),
                 .piece_sums = arena.New<float>(pieces * sum_stride),
                 .sum_stride = sum_stride,
                 .arrivals = arena.New<int32_t>(pieces),
                 .max_pieces = static_cast<int32_t>(pieces)}};
}

void LocalTables::Prepare(Stream& stream, const IdBatch& batch, bool for_update) const {
  if (groups_.empty()) return;
  const ResolveIds& resolve = batch.grouping.resolved;
  stream.Launch(CompleteCumsum{.lengths = batch.lengths,
                               .count = std::ssize(spec_.features) * spec_.samples,
                               .offsets = batch.offsets});
  stream.ZeroBytes(resolve.bad_mark, sizeof(int32_t));
  stream.Launch(resolve);
  if (for_update) stream.Launch(batch.grouping);
  stream.Copy(batch.host_bad_mark, resolve.bad_mark, 1);
}

void LocalTables::Lookup(Stream& stream, const IdBatch& batch, const Matrix& pooled) const {
  for (const Group& group : groups_) {
    SHOAL_CHECK(pooled.rows == spec_.samples && pooled.stride == spec_.pooled_stride);
    stream.Launch(PooledLookup{.bags = batch.grouping.resolved.bags,
                               .selected = group.features.data(),
                               .selected_count = static_cast<int32_t>(group.features.size()),
                               .layout = group.layout,
                               .slots = batch.grouping.resolved.slots,
                               .pooled = pooled});
  }
}

void LocalTables::Update(Stream& stream, const IdBatch& batch, const Matrix& gradient,
                         const StepValues* step, const int32_t* skip) const {
  if (groups_.empty()) return;
  SHOAL_CHECK(gradient.rows == spec_.samples && gradient.stride == spec_.pooled_stride);
  const auto has_vectors = [](const Group& group) { return kRowLayouts[group.layout].vector > 1; };
  stream.Launch(SumLongRuns{.groups = batch.grouping.groups,
                            .gradient = gradient,
                            .aligned = std::ranges::all_of(groups_, has_vectors)});
  for (const Group& group : groups_) {
    stream.Launch(UpdateRows{.optimizer = group.optimizer,
                             .tables = device_views_.data(),
                             .first_table = group.first_table,
                             .end_table = group.end_table,
                             .layout = group.layout,
                             .groups = batch.grouping.groups,
                             .max_runs = batch.capacity,
                             .gradient = gradient,
                             .step = step,
                             .skip = skip,
                             .bad_mark = batch.grouping.resolved.bad_mark});
  }
}

absl::Status LocalTables::CheckIds(Stream& stream, const IdBatch& batch) const {
  if (*batch.host_bad_mark == 0) return absl::OkStatus();
  const int32_t position = batch.id_count - *batch.host_bad_mark;
  int64_t id = 0;
  int32_t bag = 0;
  stream.Copy(&id, batch.ids + position, 1);
  stream.Copy(&bag, batch.grouping.resolved.bag_of + position, 1);
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  const TableSpec& table = TableOf(spec_.features[bag / spec_.samples].shard);
  return BadInput("table '", table.name, "' has ", table.rows, " rows, but sample ",
                  bag % spec_.samples, " of the batch has the id ", id);
}

std::vector<NamedTensor> LocalTables::Tensors() const {
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < views_.size(); ++i) {
    const TableView& view = views_[i];
    const Shard& shard = spec_.shards[shard_of_[i]];
    const TableSpec& table = TableOf(shard_of_[i]);
    const RuleInfo& rule = SparseRules()[table.optimizer.rule];
    const auto add = [&](std::string_view part, int cols, int first_col, const Matrix& values) {
      tensors.push_back(
          {TensorName(table, part), table.rows, cols, shard.first_row, first_col, values});
    };
    add("weight", table.dim, shard.first_col, FloatMatrix(view.weights, view.rows, view.dim));
    const int64_t dim = view.dim;
    const Matrix states = FloatMatrix(view.element_states, view.rows, rule.element_states * dim);
    for (int s = 0; s < rule.element_states; ++s) {
      add(Cat("state", s), table.dim, shard.first_col, states.Columns(s * dim, dim));
    }
    if (rule.row_states > 0) add("row_state", 1, 0, FloatMatrix(view.row_states, view.rows, 1));
  }
  return tensors;
}

}  // namespace shoal
