#include "io/formats/arrow/orc_reader.h"

#include <arrow/adapters/orc/adapter.h>
#include <arrow/type_traits.h>
#include <arrow/util/byte_size.h>

#include <algorithm>

#include "io/formats/arrow/record_batch_reader.h"

namespace shoal {
namespace {

constexpr int64_t kOrcBatchBytes = 4 << 20;
constexpr int64_t kMostOrcBatchRows = 1024;
constexpr int64_t kOrcSampleRows = 16;

int64_t CountOrcColumns(const arrow::DataType& type) {
  int64_t count = 1;
  for (const auto& field : type.fields()) count += CountOrcColumns(*field->type());
  return count;
}

class OrcReader : public RecordBatchReader {
 public:
  explicit OrcReader(const ColumnarInput& input)
      : reader_(OrThrow(
            arrow::adapters::orc::ORCFileReader::Open(input.file, arrow::default_memory_pool()))) {
    SetSchema(OrThrow(reader_->ReadSchema()));
    for (int64_t i = 0; i < reader_->NumberOfStripes(); ++i) {
      group_rows.push_back(reader_->GetStripeInformation(i).num_rows);
    }
  }

 private:
  int64_t BatchBytes(const std::vector<int>& fields) const override {
    // A column has up to four streams, each with a buffer to read into and one to unpack into.
    const int64_t per_column =
        4 * std::clamp<int64_t>(reader_->GetCompressionSize(), 0, 1 << 23) + 4 * (128 << 10);
    int64_t bytes = kOrcBatchBytes;
    for (const int field : fields)
      bytes += per_column * CountOrcColumns(*schema()->field(field)->type());
    return bytes;
  }

  void SeekGroup(size_t group, const std::vector<int>& fields) override {
    const bool rows_vary = std::ranges::any_of(fields, [&](int field) {
      return !arrow::is_fixed_width(schema()->field(field)->type()->id());
    });
    const auto open = [&](int64_t batch_rows) {
      stripe_.reset();
      OrThrow(
          reader_->Seek(reader_->GetStripeInformation(static_cast<int64_t>(group)).first_row_id));
      stripe_ = OrThrow(reader_->NextStripeReader(batch_rows, fields));
    };
    // Nothing tells how large rows are once unpacked, so the first few are tried.
    open(rows_vary ? kOrcSampleRows : kMostOrcBatchRows);
    if (const auto sample = rows_vary ? NextBatch() : nullptr) {
      const int64_t bytes = 1 + arrow::util::TotalBufferSize(*sample);
      open(std::clamp<int64_t>(kOrcBatchBytes * sample->num_rows() / bytes, 1, kMostOrcBatchRows));
    }
  }

  std::shared_ptr<arrow::RecordBatch> NextBatch() override {
    return stripe_ == nullptr ? nullptr : OrThrow(stripe_->Next());
  }

  const std::unique_ptr<arrow::adapters::orc::ORCFileReader> reader_;
  std::shared_ptr<arrow::RecordBatchReader> stripe_;
};

}  // namespace

std::unique_ptr<ColumnarReader> OpenOrcReader(const ColumnarInput& input) {
  return std::make_unique<OrcReader>(input);
}

}  // namespace shoal
