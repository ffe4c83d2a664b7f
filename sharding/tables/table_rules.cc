#include "sharding/tables/table_rules.h"

#include <cmath>

#include "kernels/keyed/key_layout.h"
#include "kernels/tables/packed_rows.h"
#include "kernels/tables/stored_row.h"

namespace shoal {

static_assert(kMaxDim <= kMaxRowDim, "an export packs rows of any table");

namespace {

absl::Status CheckKeyRules(const TableSpec& table) {
  if (table.min_count < 1 || table.min_count > kMaxMinCount) {
    return BadInput("min_count is ", table.min_count, "; it must be from 1 to ", kMaxMinCount);
  }
  if (table.ttl_steps && (*table.ttl_steps < 1 || *table.ttl_steps > kMaxTtlSteps)) {
    return BadInput("ttl_steps is ", *table.ttl_steps, "; it must be from 1 to ", kMaxTtlSteps);
  }
  if ((table.min_count > 1 || table.ttl_steps) && !(table.keyed && table.trainable)) {
    return BadInput("min_count and ttl_steps need a table that is keyed and trainable");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTable(const TableSpec& table) {
  if (table.rows < 1 || table.rows > kMaxRows) {
    return BadInput("rows is ", table.rows, "; it must be from 1 to ", kMaxRows);
  }
  if (table.dim < 1 || table.dim > kMaxDim) {
    return BadInput("dim is ", table.dim, "; it must be from 1 to ", kMaxDim);
  }
  if (table.column_blocks < 1 || table.dim % table.column_blocks != 0) {
    return BadInput("column_blocks is ", table.column_blocks, "; it must divide the dim, ",
                    table.dim);
  }
  if (table.dtype > DType::kInt8) {
    return BadInput("dtype is ", DTypeName(table.dtype), "; it must be fp32, bf16, fp16 or int8");
  }
  if (!(table.init_range >= 0 && table.init_range <= LargestStored(table.dtype))) {
    return BadInput("init_range is ", table.init_range, "; in ", DTypeName(table.dtype),
                    " it must be from 0 to ", LargestStored(table.dtype));
  }
  if (!(table.cache_fraction >= 0 && table.cache_fraction <= 1)) {
    return BadInput("cache_fraction is ", table.cache_fraction, "; it must be from 0 to 1");
  }
  SHOAL_RETURN_IF_ERROR(CheckKeyRules(table));
  if (!table.trainable) return absl::OkStatus();
  SHOAL_RETURN_IF_ERROR(CheckSparseOptimizer(table.optimizer));
  if (RuleOf(table).gradient_only && table.keyed) {
    return BadInput(RuleOf(table).name,
                    " leaves the update to its caller, whose state would outlive an evicted key; "
                    "choose another rule for a keyed table");
  }
  if (RuleOf(table).gradient_only && IsInHostMemory(table.placement)) {
    return BadInput(RuleOf(table).name,
                    " rewrites the whole table's gradient in each step, so its placement must be "
                    "device or managed");
  }
  return absl::OkStatus();
}

const RuleInfo& RuleOf(const TableSpec& table) {
  static constexpr RuleInfo kFrozen = {.name = "frozen", .elementwise = true};
  return table.trainable ? SparseRules()[table.optimizer.rule] : kFrozen;
}

double TableBytes(const TableSpec& table) {
  const RuleInfo& rule = RuleOf(table);
  const int block_dim = table.dim / table.column_blocks;
  const int64_t state_bytes =
      (int64_t{rule.element_states} * block_dim + rule.row_states) * SizeOf(DType::kFp32);
  return static_cast<double>(table.rows) * table.column_blocks *
         static_cast<double>(BlockBytes(table.dtype, block_dim) + state_bytes);
}

double RowBytes(const TableSpec& table, const Shard& shard) {
  return TableBytes(table) / static_cast<double>(table.rows) * shard.cols / table.dim;
}

double IndexBytesPerRow(const TableSpec& table) {
  if (!table.keyed) return 0;
  return sizeof(KeyRecord) + sizeof(uint32_t) + (table.min_count > 1 ? sizeof(CountCell) : 0) +
         static_cast<double>(sizeof(KeyPartition)) / kPartitionRows;
}

Repeats RepeatsOf(const TableSpec& table, Pooling pooling) {
  if (pooling != Pooling::kNone) return Repeats::kPooled;
  const bool clamps = table.trainable && std::isfinite(table.optimizer.hyper.max_gradient);
  return clamps || RuleOf(table).per_occurrence ? Repeats::kKept : Repeats::kMerged;
}

std::vector<Repeats> RepeatsOf(std::span<const TableSpec> tables,
                               std::span<const FeatureSpec> features) {
  std::vector<Repeats> repeats;
  for (const FeatureSpec& feature : features) {
    repeats.push_back(RepeatsOf(tables[feature.table], feature.pooling));
  }
  return repeats;
}

int BlockDim(const TableSpec& table, const Shard& shard) {
  const int block_dim = table.dim / table.column_blocks;
  if (shard.first_col % block_dim == 0 && shard.cols % block_dim == 0) return block_dim;
  SHOAL_CHECK(RuleOf(table).elementwise && table.dtype != DType::kInt8);
  return shard.cols;
}

std::string TableTensorName(const TableSpec& table, std::string_view part) {
  return Cat("tables.", table.name, ".", part);
}

}  // namespace shoal
