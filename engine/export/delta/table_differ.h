// Finds the rows in which a model's tables differ from those of an export.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/export/table_packer.h"
#include "io/files/byte_spool.h"

namespace shoal {

// It waits in a spool, since a safetensors file starts with its tensors' sizes.
struct SpooledTensor {
  StoredTensor tensor;
  const ByteSpool* spool = nullptr;
  int64_t offset = 0;
};

struct TableDifference {
  int64_t changed = 0;
  int64_t added = 0;
  int64_t removed = 0;
  RoundingError error;                 // The error over all the model's rows, changed or not.
  std::vector<SpooledTensor> tensors;  // What the delta stores. They are valid with their differ.
};

class TableDiffer {
 public:
  // `base` has each table in the packers' type, and outlives the differ.
  explicit TableDiffer(TensorStore& base) : base_(base) {}

  // `on_rows` is told the bytes of the rows as they are compared.
  absl::StatusOr<TableDifference> Compare(TablePacker& packer,
                                          absl::FunctionRef<void(int64_t)> on_rows);

 private:
  class Pass;

  TensorStore& base_;
  ByteSpool rows_;
  ByteSpool ids_;
  ByteSpool removed_;
};

}  // namespace shoal
