#include "sharding/embedding_tables.h"

#include <algorithm>
#include <set>
#include <utility>

#include "kernels/runtime/batch.h"
#include "kernels/tables/lookup.h"
#include "sharding/tables/local_tables.h"
#include "sharding/tables/table_shard.h"

namespace shoal {
namespace {

using Options = EmbeddingTables::Options;

absl::Status CheckOptions(const Options& options) {
  std::set<std::string_view> names;
  for (const TableSpec& table : options.tables) {
    SHOAL_RETURN_IF_ERROR(WithContext(CheckTable(table), Cat("table '", table.name, "'")));
    if (!names.insert(table.name).second)
      return BadInput("two tables are named '", table.name, "'");
    if (table.placement == Placement::kCached && table.cache_fraction == 0) {
      return BadInput("table '", table.name, "' is cached, so it needs a cache_fraction");
    }
    if (!options.pooled && table.dim != options.tables.front().dim) {
      return BadInput("unpooled tables need the same dim, and '", table.name, "' has another");
    }
  }
  // A run's tag numbers the tables and their twins in the cache.
  if (options.tables.size() > kMaxSamples / 2) return BadInput("there are more than 2^23 tables");
  if (options.features.empty()) return BadInput("at least one feature is required");
  int64_t width = 0;
  for (const FeatureSpec& feature : options.features) {
    if (feature.table < 0 || feature.table >= std::ssize(options.tables)) {
      return BadInput("a feature reads table ", feature.table, " of ", options.tables.size());
    }
    if (options.pooled && feature.pooling == Pooling::kNone) {
      return BadInput("a feature has Pooling::kNone, which needs tables with pooled = false");
    }
    width += options.tables[feature.table].dim;
  }
  if (width > kMaxIdsPerBatch) return BadInput("the features have more than 2^30 columns");
  const int64_t most =
      std::min<int64_t>(kMaxSamples, kMaxIdsPerBatch / std::ssize(options.features));
  if (options.max_samples < 1 || options.max_samples > most) {
    return BadInput("max_samples is ", options.max_samples, "; it must be from 1 to ", most);
  }
  if (!options.gpu && options.cuda_stream != nullptr) return BadInput("cuda_stream needs a gpu");
  return absl::OkStatus();
}

LocalTablesSpec SideBySide(const Options& options) {
  LocalTablesSpec spec = {.tables = options.tables,
                          .shards = WholeShards(options.tables),
                          .max_samples = options.max_samples,
                          .joins_sequences = !options.pooled,
                          .seed = options.seed};
  for (const FeatureSpec& feature : options.features) {
    const int column = options.pooled ? static_cast<int>(spec.vector_stride) : 0;
    spec.vector_stride = column + options.tables[feature.table].dim;
    spec.features.push_back({feature.table, options.pooled ? feature.pooling : Pooling::kNone,
                             column, options.pooled ? 0 : spec.vector_stride});
  }
  return spec;
}

}  // namespace

struct EmbeddingTables::State {
  // What may follow the calls so far.
  enum class Phase { kForward, kWeightGradient, kBackward };

  absl::StatusOr<Matrix> Vectors(const void* data, DType type, int64_t samples, int64_t ids) const {
    const int64_t rows = options.pooled ? samples : ids;
    if (type != DType::kFp32 && type != DType::kBf16) {
      return BadInput("vectors and gradients are fp32 or bf16, not ", DTypeName(type));
    }
    if ((data == nullptr && rows > 0) || reinterpret_cast<uintptr_t>(data) % 16 != 0) {
      return BadInput("vectors and gradients must be aligned to 16 bytes, and not null");
    }
    return Matrix{const_cast<void*>(data), type, rows, width, width};
  }

  absl::StatusOr<Matrix> Gradient(const void* data, DType type) const {
    const ResolveIds& resolved = batch.grouping.resolved;
    return Vectors(data, type, resolved.bags.samples, resolved.id_count);
  }

  absl::StatusOr<ShardAccess> Access(int table) const {
    if (table < 0 || table >= std::ssize(options.tables)) {
      return BadInput("there is no table ", table);
    }
    const auto sync = [this, table](Sync direction, Range rows) {
      tables->SyncCache(*stream, direction, table, rows);
    };
    return ShardAccess{*device, *stream, options.tables[table], tables->ViewOf(table), sync};
  }

  absl::StatusOr<KeyedShard> Keyed(int table) const {
    SHOAL_ASSIGN_OR_RETURN(const ShardAccess shard, Access(table));
    if (!shard.table.keyed) return BadInput("table '", shard.table.name, "' is not keyed");
    return tables->KeyedShardOf(table);
  }

  Options options;
  int64_t width = 0;
  std::unique_ptr<Device> device;
  std::unique_ptr<Stream> stream;
  std::unique_ptr<Stream> sorting;
  std::unique_ptr<Event> resolved;
  std::unique_ptr<LocalTables> tables;
  IdBatch batch;
  Buffer<StepValues> step_values;
  Buffer<int32_t> never_skip;
  Phase phase = Phase::kForward;
  int64_t steps = 0;
};

absl::StatusOr<std::unique_ptr<EmbeddingTables>> EmbeddingTables::Create(const Options& options) {
  SHOAL_RETURN_IF_ERROR(CheckOptions(options));
  auto state = std::make_unique<State>();
  state->options = options;
  SHOAL_ASSIGN_OR_RETURN(state->device,
                         options.gpu ? OpenCudaDevice(*options.gpu) : OpenCpuDevice(0));
  Device& device = *state->device;
  state->stream = device.BorrowStream(options.cuda_stream);
  SHOAL_ASSIGN_OR_RETURN(state->sorting, device.NewStream(Priority::kHigh));
  state->resolved = device.NewEvent();
  SHOAL_RETURN_IF_ERROR(state->step_values.Allocate(device, 1));
  SHOAL_RETURN_IF_ERROR(state->never_skip.Allocate(device, 1));
  LocalTablesSpec spec = SideBySide(options);
  state->width = spec.vector_stride;
  SHOAL_ASSIGN_OR_RETURN(state->tables,
                         LocalTables::Create(device, *state->stream, std::move(spec)));
  return std::unique_ptr<EmbeddingTables>(new EmbeddingTables(std::move(state)));
}

EmbeddingTables::EmbeddingTables(std::unique_ptr<State> state) : state_(std::move(state)) {}
EmbeddingTables::~EmbeddingTables() = default;

int64_t EmbeddingTables::width() const { return state_->width; }
int64_t EmbeddingTables::steps() const { return state_->steps; }
void EmbeddingTables::set_steps(int64_t steps) { state_->steps = steps; }

absl::Status EmbeddingTables::Forward(const Ids& ids, void* vectors, DType type,
                                      bool for_backward) {
  State& s = *state_;
  s.phase = State::Phase::kForward;
  SHOAL_RETURN_IF_ERROR(s.resolved->Synchronize());
  SHOAL_RETURN_IF_ERROR(s.tables->TakeFault(s.batch));
  if (ids.samples < 1 || ids.samples > s.options.max_samples) {
    return BadInput("a batch has 1 to ", s.options.max_samples, " samples, not ", ids.samples);
  }
  if (ids.count < 0) return BadInput("a batch cannot have ", ids.count, " ids");
  if (ids.lengths == nullptr || (ids.ids == nullptr && ids.count > 0)) {
    return BadInput("a batch's lengths and ids cannot be null");
  }
  SHOAL_ASSIGN_OR_RETURN(const Matrix matrix, s.Vectors(vectors, type, ids.samples, ids.count));
  SHOAL_RETURN_IF_ERROR(s.tables->Reserve(s.batch, ids.samples, ids.count));

  s.stream->WaitFor(*s.sorting);  // The last batch may have had no Backward to wait for it.
  s.tables->Resolve(*s.stream, s.batch, {ids.lengths, ids.ids, ids.type, ids.weights},
                    for_backward);
  s.stream->Record(*s.resolved);
  if (s.tables->uses_host()) s.tables->Group(*s.stream, s.batch, for_backward);
  s.tables->Lookup(*s.stream, s.batch, matrix);
  if (for_backward && !s.tables->uses_host()) {
    // The sort runs beside the lookup, and beside the caller's layers after it.
    s.sorting->Wait(*s.resolved);
    s.tables->Group(*s.sorting, s.batch);
  }
  s.phase = for_backward ? State::Phase::kBackward : State::Phase::kWeightGradient;
  return absl::OkStatus();
}

absl::Status EmbeddingTables::WeightGradient(const void* gradient, DType type,
                                             float* weight_gradient) {
  State& s = *state_;
  if (s.phase == State::Phase::kForward) {
    return BadInput("WeightGradient comes after a Forward and before its Backward");
  }
  const ResolveIds& resolved = s.batch.grouping.resolved;
  if (weight_gradient == nullptr && resolved.id_count > 0)
    return BadInput("weight_gradient is null");
  SHOAL_ASSIGN_OR_RETURN(const Matrix matrix, s.Gradient(gradient, type));
  s.stream->Launch(IdWeightGradient{resolved, matrix, weight_gradient});
  return absl::OkStatus();
}

absl::Status EmbeddingTables::Backward(const void* gradient, DType type, float lr_factor) {
  State& s = *state_;
  if (s.phase != State::Phase::kBackward) {
    return BadInput("each Backward needs a Forward of its own, with for_backward");
  }
  if (!(lr_factor >= 0 && IsWithin(lr_factor))) return BadInput("lr_factor is ", lr_factor);
  if (s.steps < 0 || s.steps == INT64_MAX) return BadInput("the step count is ", s.steps);
  SHOAL_ASSIGN_OR_RETURN(const Matrix matrix, s.Gradient(gradient, type));
  s.phase = State::Phase::kForward;
  const StepValues values = {++s.steps, lr_factor};
  s.stream->Copy(s.step_values.data(), &values, 1);  // CUDA stages pageable memory at once.
  s.stream->WaitFor(*s.sorting);
  s.tables->Update(*s.stream, s.batch, matrix, s.step_values.data(), s.never_skip.data());
  return absl::OkStatus();
}

absl::Status EmbeddingTables::Synchronize() {
  state_->stream->WaitFor(*state_->sorting);
  SHOAL_RETURN_IF_ERROR(state_->stream->Synchronize());
  return state_->tables->TakeFault(state_->batch);
}

absl::StatusOr<std::vector<float>> EmbeddingTables::Read(int table, Part part, int64_t first_row,
                                                         int64_t rows) {
  SHOAL_ASSIGN_OR_RETURN(const ShardAccess shard, state_->Access(table));
  return shard.Read(part, first_row, rows);
}

absl::Status EmbeddingTables::Write(int table, Part part, int64_t first_row,
                                    std::span<const float> values) {
  SHOAL_ASSIGN_OR_RETURN(const ShardAccess shard, state_->Access(table));
  return shard.Write(part, first_row, values);
}

absl::StatusOr<std::vector<std::byte>> EmbeddingTables::ReadStored(int table, int64_t first_row,
                                                                   int64_t rows) {
  SHOAL_ASSIGN_OR_RETURN(const ShardAccess shard, state_->Access(table));
  return shard.ReadStored(first_row, rows);
}

absl::Status EmbeddingTables::WriteStored(int table, int64_t first_row,
                                          std::span<const std::byte> bytes) {
  SHOAL_ASSIGN_OR_RETURN(const ShardAccess shard, state_->Access(table));
  return shard.WriteStored(first_row, bytes);
}

absl::StatusOr<HeldKeys> EmbeddingTables::ReadKeys(int table) {
  SHOAL_ASSIGN_OR_RETURN(const KeyedShard shard, state_->Keyed(table));
  return shard.ReadKeys(*state_->stream);
}

absl::StatusOr<std::vector<int64_t>> EmbeddingTables::WriteKeys(
    int table, std::span<const uint64_t> keys, std::span<const uint32_t> idle_steps) {
  SHOAL_ASSIGN_OR_RETURN(const KeyedShard shard, state_->Keyed(table));
  state_->phase = State::Phase::kForward;  // The last batch's rows may now be those of other keys.
  return shard.ReplaceKeys(*state_->stream, keys, idle_steps);
}

absl::StatusOr<IdSketch> EmbeddingTables::ReadSketch(int table) {
  SHOAL_ASSIGN_OR_RETURN(const KeyedShard shard, state_->Keyed(table));
  return shard.ReadSketch(*state_->stream);
}

absl::Status EmbeddingTables::WriteSketch(int table, const IdSketch& sketch) {
  SHOAL_ASSIGN_OR_RETURN(const KeyedShard shard, state_->Keyed(table));
  return shard.ReplaceSketch(*state_->stream, sketch);
}

absl::StatusOr<KeyCounts> EmbeddingTables::CountKeys(int table) {
  SHOAL_ASSIGN_OR_RETURN(const KeyedShard shard, state_->Keyed(table));
  return shard.ReadCounts(*state_->device, *state_->stream);
}

absl::StatusOr<EmbeddingTables::DenseGradient> EmbeddingTables::GradientOf(int table) const {
  SHOAL_ASSIGN_OR_RETURN(const ShardAccess shard, state_->Access(table));
  if (!RuleOf(shard.table).gradient_only) {
    return BadInput("table '", shard.table.name, "' does not have the rule dense_gradient");
  }
  return DenseGradient{shard.view.element_states, shard.view.row_states};
}

absl::StatusOr<int64_t> EmbeddingTables::DroppedUpdates() {
  uint64_t dropped = 0;
  state_->stream->Copy(&dropped, state_->tables->dropped_updates(), 1);
  SHOAL_RETURN_IF_ERROR(state_->stream->Synchronize());
  return static_cast<int64_t>(dropped);
}

}  // namespace shoal
