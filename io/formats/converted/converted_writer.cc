#include "io/formats/converted/converted_writer.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "io/files/checksum.h"
#include "io/formats/blocks/sample_block.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

// Writes arrays one after another, and lists them. Without a file it only measures them.
class BlockWriter {
 public:
  BlockWriter(const DiskFile* file, int64_t offset, size_t arrays, int64_t first, int64_t records)
      : file_(file),
        offset_(offset),
        end_(offset + static_cast<int64_t>(DirectoryWords(arrays) * sizeof(uint64_t))),
        directory_({static_cast<uint64_t>(first), static_cast<uint64_t>(records)}) {}

  void Add(std::string_view bytes) {
    const int64_t at = std::exchange(end_, end_ + std::ssize(bytes));
    if (file_ == nullptr) return;
    directory_.insert(directory_.end(), {bytes.size(), Checksum(bytes)});
    if (status_.ok() && !bytes.empty()) status_ = file_->Write(at, bytes);
  }

  template <typename T>
  void AddEach(int64_t count, const auto& value_of) {
    if (file_ == nullptr) {
      end_ += count * static_cast<int64_t>(sizeof(T));
      return;
    }
    static thread_local std::vector<T> values;
    values.resize(count);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<T>(value_of(i));
    Add(BytesOf(values.data(), count));
  }

  int64_t end() const { return end_; }

  absl::Status Finish() {
    SHOAL_RETURN_IF_ERROR(status_);
    directory_.push_back(Checksum(BytesOf(directory_.data(), directory_.size())));
    return file_->Write(offset_, BytesOf(directory_.data(), directory_.size()));
  }

 private:
  const DiskFile* file_;
  const int64_t offset_;
  int64_t end_;
  std::vector<uint64_t> directory_;
  absl::Status status_;
};

void AddBags(const Batch& batch, const IdColumn& feature, size_t index, int64_t first_id,
             BlockWriter& block) {
  const int64_t records = batch.real_samples;
  const int32_t* lengths = batch.lengths.data() + index * batch.samples;
  const bool all_alike = std::count(lengths, lengths + records, lengths[0]) == records;
  int64_t start = 0;
  block.AddEach<uint32_t>(all_alike ? 0 : records + 1,
                          [&](int64_t i) { return start += i == 0 ? 0 : lengths[i - 1]; });

  const int64_t count = batch.ids_per_feature[index];
  const int64_t* ids = batch.ids.data() + first_id;
  block.AddEach<uint32_t>(count, [&](int64_t i) { return ids[i]; });
  block.AddEach<uint32_t>(HasWideIds(feature) ? count : 0, [&](int64_t i) { return ids[i] >> 32; });
  block.Add(feature.weights_column.empty() ? ""
                                           : BytesOf(batch.id_weights.data() + first_id, count));
}

void AddArrays(const DataSpec& spec, const Batch& batch, std::span<const BadRow> bad_rows,
               BlockWriter& block) {
  const int64_t records = batch.real_samples;
  block.AddEach<uint32_t>(std::ssize(bad_rows), [&](int64_t i) { return bad_rows[i].sample; });
  const auto add_column = [&](const float* rows, size_t width, size_t column) {
    block.AddEach<float>(records, [&](int64_t i) { return rows[i * width + column]; });
  };
  for (size_t task = 0; task < spec.labels.size(); ++task) {
    if (!spec.labels[task].is_absent) add_column(batch.labels.data(), spec.labels.size(), task);
  }
  if (!spec.weight.empty()) block.Add(BytesOf(batch.sample_weights.data(), records));
  if (ReadsGroup(spec)) block.Add(BytesOf(batch.groups.data(), records));
  for (size_t i = 0; i < spec.numeric.size(); ++i) {
    add_column(batch.numeric.data(), spec.numeric.size(), i);
  }
  int64_t first_id = 0;
  for (size_t i = 0; i < spec.features.size(); first_id += batch.ids_per_feature[i++]) {
    AddBags(batch, spec.features[i], i, first_id, block);
  }
}

}  // namespace

ConvertedWriter::ConvertedWriter(const DataSpec& spec, std::unique_ptr<DiskFile> file, int threads)
    : spec_(&spec), file_(std::move(file)), threads_(threads) {
  const std::vector<ConvertedInput> inputs = InputsOfSpec(spec);
  for (const ConvertedInput& input : inputs) arrays_ += input.arrays();
  inputs_ = FormatInputs(inputs);
  bytes_ = static_cast<int64_t>(sizeof(ConvertedPreamble) + inputs_.size());
}

absl::StatusOr<ConvertedWriter> ConvertedWriter::Create(const DataSpec& spec,
                                                        const std::string& path, int threads) {
  SHOAL_CHECK(spec.labelled);
  SHOAL_ASSIGN_OR_RETURN(auto file, DiskFile::Create(path, sizeof(ConvertedPreamble)));
  return ConvertedWriter(spec, std::move(file), threads);
}

absl::Status ConvertedWriter::Append(std::shared_ptr<const Batch> batch,
                                     std::span<const BadRow> bad_rows) {
  const int64_t records = batch->real_samples;
  SHOAL_CHECK(records <= kMostBlockRecords);
  if (records == 0) return absl::OkStatus();
  BlockWriter measure(nullptr, bytes_, arrays_, records_, records);
  AddArrays(*spec_, *batch, bad_rows, measure);
  auto write = [spec = spec_, batch = std::move(batch),
                bad = std::vector(bad_rows.begin(), bad_rows.end()),
                block = BlockWriter(file_.get(), bytes_, arrays_, records_, records)]() mutable {
    AddArrays(*spec, *batch, bad, block);
    return block.Finish();
  };
  writing_.push_back(std::async(
      threads_ > 1 ? std::launch::async | std::launch::deferred : std::launch::deferred, write));
  bytes_ = measure.end();
  records_ += records;
  return AwaitBlocks(threads_ - 1);
}

absl::Status ConvertedWriter::AwaitBlocks(size_t most_left) {
  absl::Status status;
  for (; writing_.size() > most_left; writing_.pop_front()) status.Update(writing_.front().get());
  return status;
}

absl::Status ConvertedWriter::Finish() {
  SHOAL_RETURN_IF_ERROR(AwaitBlocks(0));
  ConvertedPreamble preamble = {.version = ConvertedVersionFor(*spec_),
                                .inputs_bytes = static_cast<uint32_t>(inputs_.size()),
                                .records = records_,
                                .file_bytes = bytes_,
                                .inputs_checksum = Checksum(inputs_)};
  kConvertedMagic.copy(preamble.magic, sizeof(preamble.magic));
  preamble.checksum =
      Checksum(BytesOf(&preamble, 1).substr(0, offsetof(ConvertedPreamble, checksum)));
  return file_->Write(0, Cat(BytesOf(&preamble, 1), inputs_));
}

}  // namespace shoal
