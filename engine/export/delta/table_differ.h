// Finds the rows in which a model's tables differ from those of an export.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/export/table_packer.h"
#include "io/files/temporary_file.h"

namespace shoal {

// Bytes that wait in a temporary file, since a safetensors file starts with its tensors' sizes.
class Spool {
 public:
  int64_t size() const { return written_ + std::ssize(buffer_); }
  absl::Status Append(std::span<const std::byte> bytes);
  absl::Status Read(int64_t offset, std::span<std::byte> into) const;

 private:
  TemporaryFile file_;
  int64_t written_ = 0;
  std::vector<std::byte> buffer_;  // What follows the file's bytes.
};

struct SpooledTensor {
  StoredTensor tensor;
  const Spool* spool = nullptr;
  int64_t offset = 0;
};

struct TableDifference {
  int64_t changed = 0;
  int64_t added = 0;
  int64_t removed = 0;
  RoundingError error;                 // That of all the model's rows.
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
  Spool rows_;
  Spool ids_;
  Spool removed_;
};

}  // namespace shoal
