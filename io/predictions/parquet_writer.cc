#include <arrow/io/interfaces.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "io/characters.h"
#include "io/predictions/prediction_writer.h"

namespace shoal {
namespace {

// A row group is held in memory until it has so many bytes of values.
constexpr int64_t kWrittenGroupBytes = 32 << 20;

struct ParquetSink : arrow::io::OutputStream {
  using OutputStream::Write;
  arrow::Status Write(const void* bytes, int64_t size) override {
    if (failure.ok())
      failure = output->Write({static_cast<const char*>(bytes), static_cast<size_t>(size)});
    written += size;
    return arrow::Status::OK();
  }
  arrow::Result<int64_t> Tell() const override { return written; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

  std::unique_ptr<OutputFile> output;
  int64_t written = 0;
  absl::Status failure;  // Nothing is written after it.
};

std::shared_ptr<parquet::schema::GroupNode> SchemaOfPredictions(const PredictedColumns& columns) {
  using parquet::Repetition;
  using parquet::schema::GroupNode;
  using parquet::schema::PrimitiveNode;
  parquet::schema::NodeVector fields;
  for (const std::string& name : columns.kept) {
    if (fields.size() == columns.integers) {
      fields.push_back(PrimitiveNode::Make(name, Repetition::OPTIONAL, parquet::Type::INT64));
      continue;
    }
    fields.push_back(PrimitiveNode::Make(name, Repetition::REQUIRED, parquet::LogicalType::String(),
                                         parquet::Type::BYTE_ARRAY));
  }
  for (const std::string& name : columns.tasks) {
    const auto number = [](const std::string& field) {
      return PrimitiveNode::Make(field, Repetition::OPTIONAL, parquet::Type::FLOAT);
    };
    fields.push_back(
        columns.list_width == 0
            ? number(name)
            : GroupNode::Make(name, Repetition::OPTIONAL,
                              {GroupNode::Make("list", Repetition::REPEATED, {number("element")})},
                              parquet::LogicalType::List()));
  }
  return std::static_pointer_cast<GroupNode>(
      GroupNode::Make("schema", Repetition::REQUIRED, fields));
}

class ParquetWriter : public PredictionWriter {
 public:
  ParquetWriter(std::unique_ptr<OutputFile> output, PredictedColumns columns)
      : columns_(std::move(columns)) {
    sink_->output = std::move(output);
  }
  // The library would add a footer, and a pipe's reader would take the rows so far for all.
  ~ParquetWriter() override { sink_->failure = absl::CancelledError(); }

  absl::Status Write(const PredictedRows& rows) override {
    return Try([&] {
      if (group_ == nullptr) group_ = file_->AppendBufferedRowGroup();
      for (int column = 0; column < std::ssize(columns_.kept); ++column) {
        static_cast<size_t>(column) == columns_.integers ? WriteIntegers(rows, column)
                                                         : WriteKept(rows, column);
      }
      for (int task = 0; task < std::ssize(columns_.tasks); ++task) {
        columns_.list_width > 0 ? WriteLists(rows) : WriteTask(rows, task);
      }
      if (group_bytes_ < kWrittenGroupBytes) return;
      std::exchange(group_, nullptr)->Close();
      group_bytes_ = 0;
    });
  }

  absl::Status Finish() override {
    SHOAL_RETURN_IF_ERROR(Try([&] { file_->Close(); }));
    return sink_->output->Finish();
  }

 private:
  absl::Status Try(absl::FunctionRef<void()> write) try {
    if (file_ == nullptr) {
      parquet::WriterProperties::Builder properties;
      properties.compression(parquet::Compression::SNAPPY)->enable_page_checksum();
      for (const std::string& task : columns_.tasks) {
        properties.disable_dictionary(columns_.list_width > 0 ? task + ".list.element" : task);
      }
      file_ = parquet::ParquetFileWriter::Open(sink_, SchemaOfPredictions(columns_),
                                               properties.build());
    }
    write();
    return sink_->failure;
  } catch (const parquet::ParquetException& failure) {
    return absl::InternalError(Cat("cannot write the predictions as Parquet: ", failure.what()));
  }

  void WriteKept(const PredictedRows& rows, int column) {
    std::vector<parquet::ByteArray> cells;
    std::deque<std::string> escaped;
    for (size_t i = column; i < rows.kept.size(); i += columns_.kept.size()) {
      // Readers refuse a column of text that has other bytes, as a binary id may.
      const std::string& cell = IsUtf8(rows.kept[i])
                                    ? rows.kept[i]
                                    : escaped.emplace_back(absl::CHexEscape(rows.kept[i]));
      cells.emplace_back(std::string_view(cell));
      group_bytes_ += std::ssize(cell) + 4;
    }
    static_cast<parquet::ByteArrayWriter*>(group_->column(column))
        ->WriteBatch(std::ssize(cells), nullptr, nullptr, cells.data());
  }

  void WriteIntegers(const PredictedRows& rows, int column) {
    std::vector<int16_t> present;
    std::vector<int64_t> values;
    for (size_t i = column; i < rows.kept.size(); i += columns_.kept.size()) {
      int64_t value = 0;
      present.push_back(absl::SimpleAtoi(rows.kept[i], &value) ? 1 : 0);
      if (present.back() == 1) values.push_back(value);
    }
    group_bytes_ += 8 * rows.count;
    static_cast<parquet::Int64Writer*>(group_->column(column))
        ->WriteBatch(std::ssize(present), present.data(), nullptr, values.data());
  }

  void WriteTask(const PredictedRows& rows, int task) {
    std::vector<int16_t> present;
    std::vector<float> values;
    for (size_t i = task; i < rows.predictions.size(); i += columns_.tasks.size()) {
      present.push_back(std::isnan(rows.predictions[i]) ? 0 : 1);
      if (present.back() == 1) values.push_back(static_cast<float>(rows.predictions[i]));
    }
    group_bytes_ += 4 * rows.count;
    static_cast<parquet::FloatWriter*>(
        group_->column(static_cast<int>(columns_.kept.size()) + task))
        ->WriteBatch(std::ssize(present), present.data(), nullptr, values.data());
  }

  void WriteLists(const PredictedRows& rows) {
    constexpr int16_t kElementLevel = 3;  // The list, its entry and its element are all present.
    std::vector<int16_t> present;
    std::vector<int16_t> repeats;
    std::vector<float> values;
    for (int64_t row = 0; row < rows.count; ++row) {
      const double* list = rows.predictions.data() + row * columns_.list_width;
      const bool skipped = std::isnan(list[0]);
      present.push_back(skipped ? 0 : kElementLevel);
      repeats.push_back(0);
      if (skipped) continue;
      present.insert(present.end(), columns_.list_width - 1, kElementLevel);
      repeats.insert(repeats.end(), columns_.list_width - 1, 1);
      values.insert(values.end(), list, list + columns_.list_width);
    }
    group_bytes_ += 4 * std::ssize(present);
    static_cast<parquet::FloatWriter*>(group_->column(static_cast<int>(columns_.kept.size())))
        ->WriteBatch(std::ssize(present), present.data(), repeats.data(), values.data());
  }

  const PredictedColumns columns_;
  const std::shared_ptr<ParquetSink> sink_ = std::make_shared<ParquetSink>();
  std::unique_ptr<parquet::ParquetFileWriter> file_;
  parquet::RowGroupWriter* group_ = nullptr;
  int64_t group_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PredictionWriter>> NewParquetWriter(
    std::unique_ptr<OutputFile> output, const PredictedColumns& columns) {
  for (const std::string& name : columns.kept) {
    if (std::ranges::count(columns.kept, name) == 1) continue;
    return BadInput("--keep names '", name, "' twice, and Parquet's columns need different names");
  }
  return std::make_unique<ParquetWriter>(std::move(output), columns);
}

}  // namespace shoal
