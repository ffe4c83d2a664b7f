#include "io/predictions/arrow_rows.h"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_nested.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/c/bridge.h>
#include <arrow/record_batch.h>
#include <arrow/table_builder.h>

#include <cmath>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "io/characters.h"

namespace shoal {
namespace {

absl::Status KeepingRows(const arrow::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return absl::ResourceExhaustedError(Cat("cannot keep the result in memory: ", status.message()));
}

std::shared_ptr<arrow::Schema> ArrowSchemaOf(const PredictedColumns& columns) {
  arrow::FieldVector fields;
  for (const std::string& name : columns.kept) {
    const bool is_integer = fields.size() == columns.integers;
    fields.push_back(arrow::field(name, is_integer ? arrow::int64() : arrow::large_utf8()));
  }
  const auto width = static_cast<int32_t>(columns.list_width);
  for (const std::string& name : columns.tasks) {
    fields.push_back(arrow::field(
        name, width > 0 ? arrow::fixed_size_list(arrow::float32(), width) : arrow::float32()));
  }
  return arrow::schema(fields);
}

arrow::Status AppendNumber(double value, arrow::FloatBuilder& builder) {
  return std::isnan(value) ? builder.AppendNull() : builder.Append(static_cast<float>(value));
}

// Each Write becomes one batch, so that no buffer is copied to grow.
class BatchWriter : public PredictionWriter {
 public:
  BatchWriter(PredictedColumns columns, arrow::RecordBatchVector& result)
      : columns_(std::move(columns)), schema_(ArrowSchemaOf(columns_)), result_(result) {}

  absl::Status Write(const PredictedRows& rows) override { return KeepingRows(AddBatch(rows)); }

  absl::Status Finish() override {
    if (batches_.empty()) SHOAL_RETURN_IF_ERROR(Write({}));
    result_ = std::move(batches_);
    return absl::OkStatus();
  }

 private:
  arrow::Status AddBatch(const PredictedRows& rows) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, arrow::RecordBatchBuilder::Make(
                                                schema_, arrow::default_memory_pool(), rows.count));
    const size_t kept = columns_.kept.size();
    for (size_t i = 0; i < rows.kept.size(); ++i) {
      ARROW_RETURN_NOT_OK(AppendKept(rows.kept[i], i % kept, *batch));
    }
    for (size_t task = 0; task < columns_.tasks.size(); ++task) {
      arrow::ArrayBuilder* column = batch->GetField(static_cast<int>(kept + task));
      if (columns_.list_width > 0) {
        auto* lists = static_cast<arrow::FixedSizeListBuilder*>(column);
        for (int64_t row = 0; row < rows.count; ++row) {
          const uint8_t is_present =
              std::isnan(rows.predictions[row * columns_.list_width]) ? 0 : 1;
          ARROW_RETURN_NOT_OK(lists->AppendValues(1, &is_present));
        }
        column = lists->value_builder();
      }
      for (size_t i = task; i < rows.predictions.size(); i += columns_.tasks.size()) {
        ARROW_RETURN_NOT_OK(
            AppendNumber(rows.predictions[i], *static_cast<arrow::FloatBuilder*>(column)));
      }
    }
    return batch->Flush(/*reset_builders=*/false).Value(&batches_.emplace_back());
  }

  arrow::Status AppendKept(const std::string& cell, size_t column,
                           arrow::RecordBatchBuilder& batch) const {
    const int field = static_cast<int>(column);
    if (column != columns_.integers) {
      auto* texts = batch.GetFieldAs<arrow::LargeStringBuilder>(field);
      return IsUtf8(cell) ? texts->Append(cell) : texts->Append(absl::CHexEscape(cell));
    }
    auto* integers = batch.GetFieldAs<arrow::Int64Builder>(field);
    int64_t value = 0;
    return absl::SimpleAtoi(cell, &value) ? integers->Append(value) : integers->AppendNull();
  }

  const PredictedColumns columns_;
  const std::shared_ptr<arrow::Schema> schema_;
  arrow::RecordBatchVector batches_;
  arrow::RecordBatchVector& result_;
};

}  // namespace

std::unique_ptr<PredictionWriter> ArrowRows::NewWriter(const PredictedColumns& columns) {
  return std::make_unique<BatchWriter>(columns, batches_);
}

absl::Status ArrowRows::Export(ArrowArrayStream* stream) const {
  const auto reader = arrow::RecordBatchReader::Make(batches_);
  SHOAL_RETURN_IF_ERROR(KeepingRows(reader.status()));
  return KeepingRows(arrow::ExportRecordBatchReader(*reader, stream));
}

}  // namespace shoal
