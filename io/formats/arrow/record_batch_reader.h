// What the formats share that Arrow reads as record batches.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "io/formats/arrow/arrow_column.h"
#include "io/formats/columnar/columnar_reader.h"

namespace shoal {

inline void OrThrow(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T OrThrow(arrow::Result<T> result) {
  OrThrow(result.status());
  return std::move(result).ValueUnsafe();
}

class RecordBatchReader : public ColumnarReader {
 public:
  int64_t WorkingBytes(std::span<const int> used) const final;
  void StartGroup(size_t group, std::span<const int> used) final;
  OwnedSource OpenColumn(int place) final;
  int64_t TakeRows(int64_t most) final;

 protected:
  void SetSchema(std::shared_ptr<arrow::Schema> schema);
  const std::shared_ptr<arrow::Schema>& schema() const { return schema_; }

  // Below, `fields` are those of the schema that are in use, in order.

  // About the most memory that the library takes, with one batch.
  virtual int64_t BatchBytes(const std::vector<int>& fields) const = 0;
  virtual void SeekGroup(size_t group, const std::vector<int>& fields) = 0;
  // The group's next rows, with those fields alone. Null if it has no more.
  virtual std::shared_ptr<arrow::RecordBatch> NextBatch() = 0;

 private:
  std::vector<int> FieldsOf(std::span<const int> used) const;
  void StartBatch();

  std::shared_ptr<arrow::Schema> schema_;
  std::vector<ArrowLeaf> leaves_;
  std::vector<int> fields_;
  std::vector<ArrowColumn*> open_;
  int64_t left_in_batch_ = 0;
};

}  // namespace shoal
