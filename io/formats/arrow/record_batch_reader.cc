#include "io/formats/arrow/record_batch_reader.h"

#include <arrow/array.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <set>

namespace shoal {

void RecordBatchReader::SetSchema(std::shared_ptr<arrow::Schema> schema) {
  schema_ = std::move(schema);
  leaves_ = ListLeaves(*schema_);
  for (const ArrowLeaf& leaf : leaves_) columns.push_back(leaf.info);
}

int64_t RecordBatchReader::WorkingBytes(std::span<const int> used) const {
  const int64_t batch = BatchBytes(FieldsOf(used));
  // A block's values are held as they are read, and as they are converted.
  return batch + 2 * std::min(batch, std::ssize(used) * kColumnBytesPerBlock);
}

void RecordBatchReader::StartGroup(size_t group, std::span<const int> used) {
  open_.clear();
  left_in_batch_ = 0;
  fields_ = FieldsOf(used);
  SeekGroup(group, fields_);
}

OwnedSource RecordBatchReader::OpenColumn(int place) {
  auto column = std::make_unique<ArrowColumn>(leaves_[place]);
  open_.push_back(column.get());
  return column;
}

int64_t RecordBatchReader::TakeRows(int64_t most) {
  if (fields_.empty()) return most;  // To Arrow, no fields would mean all.
  if (left_in_batch_ == 0) StartBatch();
  most = std::min({most, left_in_batch_, kMostRowsReadAhead});
  for (ArrowColumn* column : open_) most = column->RowsWithin(most, kColumnBytesPerBlock);
  left_in_batch_ -= most;
  return most;
}

std::vector<int> RecordBatchReader::FieldsOf(std::span<const int> used) const {
  std::set<int> fields;
  for (const int place : used) fields.insert(leaves_[place].field);
  return {fields.begin(), fields.end()};
}

void RecordBatchReader::StartBatch() {
  for (ArrowColumn* column : open_) column->Finish();
  const std::shared_ptr<arrow::RecordBatch> batch = NextBatch();
  if (batch == nullptr || batch->num_rows() <= 0) throw std::runtime_error("rows are missing");
  OrThrow(batch->ValidateFull());  // Arrow's readers trust a file's offsets and codes.
  const auto has_type = [&](const std::shared_ptr<arrow::Array>& array, int field) {
    return array->type()->Equals(schema_->field(field)->type());
  };
  if (!std::ranges::equal(batch->columns(), fields_, has_type)) {
    throw std::runtime_error("the columns are not those of the schema");
  }
  for (ArrowColumn* column : open_) {
    const auto place = std::ranges::lower_bound(fields_, column->field()) - fields_.begin();
    column->Start(batch->column(static_cast<int>(place)));
  }
  left_in_batch_ = batch->num_rows();
}

}  // namespace shoal
