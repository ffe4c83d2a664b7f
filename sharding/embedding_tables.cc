#include "sharding/embedding_tables.h"

#include <algorithm>
#include <set>
#include <utility>

#include "kernels/lookup.h"
#include "kernels/runtime/batch.h"
#include "kernels/table_rows.h"
#include "kernels/tensor_ops.h"
#include "sharding/local_tables.h"
#include "sharding/table_shard.h"

namespace shoal {
namespace {

using Options = EmbeddingTables::Options;
using Part = EmbeddingTables::Part;

absl::Status CheckOptions(const Options& options) {
  std::set<std::string_view> names;
  for (const TableSpec& table : options.tables) {
    SHOAL_RETURN_IF_ERROR(WithContext(CheckTable(table), Cat("table '", table.name, "'")));
    if (!names.insert(table.name).second)
      return BadInput("two tables are named '", table.name, "'");
    if (!options.pooled && table.dim != options.tables.front().dim) {
      return BadInput("unpooled tables need the same dim, and '", table.name, "' has another");
    }
  }
  if (options.tables.size() > kMaxSamples) return BadInput("there are more than 2^24 tables");
  if (options.features.empty()) return BadInput("at least one feature is required");
  int64_t width = 0;
  for (const FeatureSpec& feature : options.features) {
    if (feature.table < 0 || feature.table >= std::ssize(options.tables)) {
      return BadInput("a feature reads table ", feature.table, " of ", options.tables.size());
    }
    width += options.tables[feature.table].dim;
  }
  if (width > kMaxIdsPerBatch) return BadInput("the features have more than 2^30 columns");
  const int64_t most =
      std::min<int64_t>(kMaxSamples, kMaxIdsPerBatch / std::ssize(options.features));
  if (options.max_samples < 1 || options.max_samples > most) {
    return BadInput("max_samples is ", options.max_samples, "; it must be from 1 to ", most);
  }
  if (options.cpu_threads < 0) return BadInput("cpu_threads is negative");
  if (!options.gpu && options.cuda_stream != nullptr) return BadInput("cuda_stream needs a gpu");
  return absl::OkStatus();
}

LocalTablesSpec SideBySide(const Options& options) {
  LocalTablesSpec spec = {.tables = options.tables,
                          .shards = PlanWholeTables(options.tables, options.features, 1).shards,
                          .max_samples = options.max_samples,
                          .pooled = options.pooled,
                          .seed = options.seed};
  for (const FeatureSpec& feature : options.features) {
    const int column = options.pooled ? static_cast<int>(spec.vector_stride) : 0;
    spec.features.push_back({feature.table, feature.pooling, column});
    spec.vector_stride = column + options.tables[feature.table].dim;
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

  // A part's shape. It has no data for the weights, which are stored in their own way.
  absl::StatusOr<Matrix> Locate(int table, Part part) const {
    if (table < 0 || table >= std::ssize(options.tables)) {
      return BadInput("there is no table ", table);
    }
    const TableView& view = tables->ViewOf(table);
    const RuleInfo& rule = RuleOf(options.tables[table]);
    const int64_t dim = view.dim();
    const int state = part == Part::kElementState0 ? 0 : 1;
    if (part == Part::kWeights) return FloatMatrix(nullptr, view.rows, dim);
    if (part == Part::kRowState ? rule.row_states == 0 : rule.element_states <= state) {
      return BadInput("table '", options.tables[table].name, "' (", rule.name,
                      ") lacks that state");
    }
    if (part == Part::kRowState) return FloatMatrix(view.row_states, view.rows, view.blocks);
    return FloatMatrix(view.element_states, view.rows, rule.element_states * dim)
        .Columns(state * dim, dim);
  }

  absl::Status CheckRows(int table, int64_t first_row, int64_t rows) const {
    const TableSpec& spec = options.tables[table];
    if (first_row >= 0 && rows >= 0 && first_row <= spec.rows - rows) return absl::OkStatus();
    return BadInput("table '", spec.name, "' has ", spec.rows, " rows, not ", rows, " from row ",
                    first_row);
  }

  // Moves rows between `host` and a part, through a bounded buffer.
  absl::Status Transfer(int table, const Matrix& part, int64_t first_row, int64_t rows, float* host,
                        bool to_table) const {
    const TableView& view = tables->ViewOf(table);
    const int64_t step = std::min(rows, RowsPerCopy(view));
    Buffer<float> buffer;
    SHOAL_RETURN_IF_ERROR(buffer.Allocate(*device, step * part.cols));
    for (int64_t done = 0; done < rows; done += step, host += step * part.cols) {
      const Matrix wide = FloatMatrix(buffer.data(), std::min(step, rows - done), part.cols);
      const Matrix stored = part.Block(first_row + done, 0, wide.rows, wide.cols);
      if (to_table) stream->Copy(buffer.data(), host, wide.rows * wide.cols);
      if (part.data == nullptr) {
        stream->Launch(CopyRows{view, first_row + done, wide, to_table});
      } else {
        stream->Launch(to_table ? Convert{wide, stored} : Convert{stored, wide});
      }
      if (!to_table) stream->Copy(host, buffer.data(), wide.rows * wide.cols);
    }
    return stream->Synchronize();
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
  SHOAL_ASSIGN_OR_RETURN(state->device, options.gpu ? OpenCudaDevice(*options.gpu)
                                                    : OpenCpuDevice(options.cpu_threads));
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
  s.tables->Resolve(*s.stream, s.batch, {ids.lengths, ids.ids, ids.type, ids.weights});
  s.stream->Record(*s.resolved);
  s.tables->Lookup(*s.stream, s.batch, matrix);
  if (for_backward) {  // Beside the lookup, and the caller's layers after it.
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
  if (s.steps < 0) return BadInput("the step count is negative");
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
  SHOAL_ASSIGN_OR_RETURN(const Matrix matrix, state_->Locate(table, part));
  SHOAL_RETURN_IF_ERROR(state_->CheckRows(table, first_row, rows));
  std::vector<float> values(rows * matrix.cols);
  SHOAL_RETURN_IF_ERROR(
      state_->Transfer(table, matrix, first_row, rows, values.data(), /*to_table=*/false));
  return values;
}

absl::Status EmbeddingTables::Write(int table, Part part, int64_t first_row,
                                    std::span<const float> values) {
  SHOAL_ASSIGN_OR_RETURN(const Matrix matrix, state_->Locate(table, part));
  const TableSpec& spec = state_->options.tables[table];
  const int64_t count = std::ssize(values);
  if (count % matrix.cols != 0) {
    return BadInput("table '", spec.name, "': ", count, " values are not rows of ", matrix.cols);
  }
  SHOAL_RETURN_IF_ERROR(state_->CheckRows(table, first_row, count / matrix.cols));
  const DType type = part == Part::kWeights ? spec.dtype : DType::kFp32;
  const float largest = LargestStored(type);
  for (int64_t i = 0; i < count; ++i) {
    if (IsWithin(values[i], largest)) continue;
    return BadInput("table '", spec.name, "', row ", first_row + i / matrix.cols, ": ", values[i],
                    " cannot be stored in ", DTypeName(type));
  }
  return state_->Transfer(table, matrix, first_row, count / matrix.cols,
                          const_cast<float*>(values.data()), /*to_table=*/true);
}

absl::StatusOr<EmbeddingTables::DenseGradient> EmbeddingTables::GradientOf(int table) const {
  SHOAL_RETURN_IF_ERROR(state_->Locate(table, Part::kWeights).status());
  const TableSpec& spec = state_->options.tables[table];
  if (!RuleOf(spec).gradient_only) {
    return BadInput("table '", spec.name, "' does not have the rule dense_gradient");
  }
  const TableView& view = state_->tables->ViewOf(table);
  return DenseGradient{view.element_states, view.row_states};
}

absl::StatusOr<int64_t> EmbeddingTables::DroppedUpdates() {
  uint64_t dropped = 0;
  state_->stream->Copy(&dropped, state_->tables->dropped_updates(), 1);
  SHOAL_RETURN_IF_ERROR(state_->stream->Synchronize());
  return static_cast<int64_t>(dropped);
}

}  // namespace shoal
