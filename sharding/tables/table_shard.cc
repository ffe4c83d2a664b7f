#include "sharding/tables/table_shard.h"

#include <algorithm>
#include <cstring>

#include "kernels/dense/tensor_ops.h"
#include "kernels/tables/resolve_ids.h"
#include "kernels/tables/table_rows.h"
#include "optim/step_values.h"

namespace shoal {
namespace {

static_assert(kMaxRows - 1 < kNoAddress);

Memory MemoryFor(Placement placement) {
  if (IsInHostMemory(placement)) return Memory::kHost;
  return placement == Placement::kManaged ? Memory::kManaged : Memory::kDevice;
}

// A part's shape. It has no data for the weights, which are stored in their own way.
absl::StatusOr<Matrix> Locate(const ShardAccess& shard, TablePart part) {
  const TableView& view = shard.view;
  const RuleInfo& rule = RuleOf(shard.table);
  const int64_t dim = view.dim();
  const int state = part == TablePart::kElementState0 ? 0 : 1;
  if (part == TablePart::kWeights) return FloatMatrix(nullptr, view.rows, dim);
  if (part == TablePart::kRowState ? rule.row_states == 0 : rule.element_states <= state) {
    return BadInput("table '", shard.table.name, "' (", rule.name, ") lacks that state");
  }
  if (part == TablePart::kRowState) return FloatMatrix(view.row_states, view.rows, view.blocks);
  return FloatMatrix(view.element_states, view.rows, rule.element_states * dim)
      .Columns(state * dim, dim);
}

absl::Status CheckRows(const ShardAccess& shard, int64_t first, int64_t rows) {
  if (first >= 0 && rows >= 0 && first <= shard.view.rows - rows) return absl::OkStatus();
  return BadInput("table '", shard.table.name, "' has ", shard.view.rows, " rows, not ", rows,
                  " from row ", first);
}

absl::Status CheckWholeRows(const ShardAccess& shard, int64_t first, int64_t size,
                            int64_t per_row) {
  if (size % per_row == 0) return CheckRows(shard, first, size / per_row);
  return BadInput("table '", shard.table.name, "': ", size, " values are not rows of ", per_row);
}

absl::Status CannotStore(const ShardAccess& shard, int64_t row, float value, DType type) {
  return BadInput("table '", shard.table.name, "', row ", row, ": ", value, " cannot be stored in ",
                  DTypeName(type));
}

// Copies rows to or from `host` through a bounded buffer.
absl::Status CopyPart(const ShardAccess& shard, const Matrix& part, int64_t first, int64_t rows,
                      float* host, bool to_table) {
  Stream& stream = shard.stream;
  const int64_t step = std::min(rows, RowsPerCopy(shard.view));
  Buffer<float> buffer;
  SHOAL_RETURN_IF_ERROR(buffer.ReserveScratch(shard.device, step * part.cols));
  shard.sync_cache(Sync::kWriteBack, {first, first + rows});
  for (int64_t done = 0; done < rows; done += step) {
    const Matrix wide = FloatMatrix(buffer.data(), std::min(step, rows - done), part.cols);
    const Matrix stored = part.Block(first + done, 0, wide.rows, wide.cols);
    if (to_table) stream.Copy(buffer.data(), host + done * part.cols, wide.rows * wide.cols);
    if (part.data == nullptr) {
      stream.Launch(CopyRows{shard.view, first + done, wide, to_table});
    } else {
      stream.Launch(to_table ? Convert{wide, stored} : Convert{stored, wide});
    }
    if (!to_table) stream.Copy(host + done * part.cols, buffer.data(), wide.rows * wide.cols);
  }
  if (to_table) shard.sync_cache(Sync::kReload, {first, first + rows});
  return stream.Synchronize();
}

int64_t RowBytes(const TableView& view) { return int64_t{view.blocks} * view.block_bytes; }

}  // namespace

uint64_t RandomKeyOf(const TableSpec& table, std::string_view part, uint64_t seed) {
  return RandomBits(seed, HashName(TableTensorName(table, part)));
}

TableView AllocateShard(Arena& arena, const TableSpec& table, const Shard& shard, uint64_t seed) {
  const RuleInfo& rule = RuleOf(table);
  const int block_dim = BlockDim(table, shard);
  const int blocks = shard.cols / block_dim;
  const auto block_bytes = static_cast<int32_t>(BlockBytes(table.dtype, block_dim));
  const Memory memory = MemoryFor(shard.placement);
  const int64_t rows = shard.placement == Placement::kCached ? 0 : shard.rows;
  return {.weights = arena.New<std::byte>(rows * blocks * block_bytes, memory),
          .block_dim = block_dim,
          .block_bytes = block_bytes,
          .element_states = arena.New<float>(rows * shard.cols * rule.element_states, memory),
          .row_states = arena.New<float>(rows * blocks * rule.row_states, memory),
          .blocks = blocks,
          .max_gradient = table.optimizer.hyper.max_gradient,
          .storage = table.dtype,
          .first_col = shard.first_col,
          .first_row = shard.first_row,
          .rows = shard.rows,
          .noise_key = RandomKeyOf(table, "rounding", seed),
          .sums_gradients = table.trainable && !rule.per_occurrence,
          .keyed = table.keyed};
}

absl::Status InitializeShard(Device& device, Stream& stream, const TableSpec& table,
                             const TableView& view, uint64_t seed) {
  const auto fill = [&](float* values, int64_t local_row, int64_t rows) {
    const Matrix matrix = FloatMatrix(values, rows, view.dim());
    stream.Launch(FillRandom{.values = matrix,
                             .first_row = view.first_row + local_row,
                             .first_col = view.first_col,
                             .key = RandomKeyOf(table, "weight", seed),
                             .range = table.init_range});
    return matrix;
  };
  if (view.storage == DType::kFp32) {
    fill(reinterpret_cast<float*>(view.weights), 0, view.rows);
    return absl::OkStatus();
  }
  const int64_t step = RowsPerCopy(view);
  const int64_t row_bytes = int64_t{view.blocks} * view.block_bytes;
  Buffer<float> wide;
  Buffer<std::byte> rounded;  // Stored piecemeal, values would crawl over the bus to a host table.
  SHOAL_RETURN_IF_ERROR(wide.Allocate(device, step * view.dim()));
  SHOAL_RETURN_IF_ERROR(rounded.Allocate(device, step * row_bytes));
  TableView staged = view;
  staged.weights = rounded.data();
  for (int64_t first = 0; first < view.rows; first += step) {
    const Matrix values = fill(wide.data(), first, std::min(step, view.rows - first));
    stream.Launch(CopyRows{.table = staged, .values = values, .to_table = true});
    stream.Copy(view.Block(first, 0), rounded.data(), values.rows * row_bytes);
  }
  return stream.Synchronize();
}

std::vector<NamedTensor> ShardTensors(const TableSpec& table, const TableView& view) {
  std::vector<NamedTensor> tensors;
  const auto add = [&](std::string_view part, int cols, int first_col, const Matrix& values) {
    tensors.push_back(
        {TableTensorName(table, part), table.rows, cols, view.first_row, first_col, values});
  };
  const int64_t dim = view.dim();
  const int first_block = view.first_col / view.block_dim;
  if (view.storage == DType::kInt8) {
    const int64_t row_bytes = int64_t{view.blocks} * view.block_bytes;
    for (int block = 0; block < view.blocks; ++block) {
      std::byte* codes = view.Block(0, block);
      add("weight", table.dim, view.first_col + block * view.block_dim,
          {codes, DType::kByte, view.rows, view.block_dim, row_bytes});
      const Matrix affine = {ScaleOf(codes, view.block_dim), DType::kFp32, view.rows, 2,
                             row_bytes / SizeOf(DType::kFp32)};
      add("scale", table.column_blocks, first_block + block, affine.Columns(0, 1));
      add("bias", table.column_blocks, first_block + block, affine.Columns(1, 1));
    }
  } else {
    add("weight", table.dim, view.first_col, {view.weights, view.storage, view.rows, dim, dim});
  }

  const RuleInfo& rule = RuleOf(table);
  const Matrix states = FloatMatrix(view.element_states, view.rows, rule.element_states * dim);
  for (int s = 0; s < rule.element_states; ++s) {
    add(Cat("state", s), table.dim, view.first_col, states.Columns(s * dim, dim));
  }
  if (rule.row_states > 0) {
    add("row_state", table.column_blocks, first_block,
        FloatMatrix(view.row_states, view.rows, view.blocks));
  }
  return tensors;
}

absl::StatusOr<std::vector<float>> ShardAccess::Read(TablePart part, int64_t first_row,
                                                     int64_t rows) const {
  SHOAL_ASSIGN_OR_RETURN(const Matrix matrix, Locate(*this, part));
  SHOAL_RETURN_IF_ERROR(CheckRows(*this, first_row, rows));
  std::vector<float> values(rows * matrix.cols);
  SHOAL_RETURN_IF_ERROR(
      CopyPart(*this, matrix, first_row, rows, values.data(), /*to_table=*/false));
  return values;
}

absl::Status ShardAccess::Write(TablePart part, int64_t first_row,
                                std::span<const float> values) const {
  SHOAL_ASSIGN_OR_RETURN(const Matrix matrix, Locate(*this, part));
  const int64_t count = std::ssize(values);
  SHOAL_RETURN_IF_ERROR(CheckWholeRows(*this, first_row, count, matrix.cols));
  const DType type = part == TablePart::kWeights ? table.dtype : DType::kFp32;
  const float largest = LargestStored(type);
  for (int64_t i = 0; i < count; ++i) {
    if (IsWithin(values[i], largest)) continue;
    return CannotStore(*this, first_row + i / matrix.cols, values[i], type);
  }
  return CopyPart(*this, matrix, first_row, count / matrix.cols, const_cast<float*>(values.data()),
                  /*to_table=*/true);
}

absl::StatusOr<std::vector<std::byte>> ShardAccess::ReadStored(int64_t first_row,
                                                               int64_t rows) const {
  SHOAL_RETURN_IF_ERROR(CheckRows(*this, first_row, rows));
  std::vector<std::byte> bytes(rows * RowBytes(view));
  sync_cache(Sync::kWriteBack, {first_row, first_row + rows});
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());  // A copy within the host may not wait its turn.
  stream.Copy(bytes.data(), view.Block(first_row, 0), std::ssize(bytes));
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  return bytes;
}

absl::Status ShardAccess::WriteStored(int64_t first_row, std::span<const std::byte> bytes) const {
  SHOAL_RETURN_IF_ERROR(CheckWholeRows(*this, first_row, std::ssize(bytes), RowBytes(view)));
  // An int8 code may unpack to a little beyond the largest value that was packed.
  const float largest = LargestStored(table.dtype == DType::kInt8 ? DType::kFp32 : table.dtype);
  std::vector<std::byte> aligned(view.block_bytes);
  std::vector<float> values(view.block_dim);
  const CopyRows widen = {
      .table = {.weights = aligned.data(), .block_dim = view.block_dim, .blocks = 1},
      .values = FloatMatrix(values.data(), 1, view.block_dim)};
  for (int64_t start = 0; start < std::ssize(bytes); start += view.block_bytes) {
    std::memcpy(aligned.data(), &bytes[start], aligned.size());
    VisitStorage(table.dtype, [&]<typename S>() { widen.CopyBlock<S>(0); });
    for (const float value : values) {
      if (IsWithin(value, largest)) continue;
      return CannotStore(*this, first_row + start / RowBytes(view), value, table.dtype);
    }
  }
  const Range rows = {first_row, first_row + std::ssize(bytes) / RowBytes(view)};
  sync_cache(Sync::kWriteBack, rows);
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  stream.Copy(view.Block(first_row, 0), bytes.data(), std::ssize(bytes));
  sync_cache(Sync::kReload, rows);
  return stream.Synchronize();
}

}  // namespace shoal
