#include "io/formats/file_cursor.h"

#include <algorithm>
#include <utility>

#include "io/formats/blocks/gather.h"
#include "io/formats/data_file.h"
#include "io/formats/spec_views.h"
#include "io/formats/text/text_cursor.h"

namespace shoal {
namespace {

class BlockCursor : public RecordSource {
 public:
  BlockCursor(const DataSpec& spec, std::unique_ptr<BlockFile> file, const CursorOptions& options)
      : file_(std::move(file)),
        shelf_(options.shelf),
        decoder_(options.gatherer ? options.gatherer : std::make_shared<BlockGatherer>(spec)),
        end_(options.part.later_cuts.empty()
                 ? file_->records()
                 : std::min(file_->records(), options.part.later_cuts.front())),
        begin_(std::min(end_, options.part.begin)) {}

  absl::Status Seek(int64_t record) {
    next_ = begin_ + std::min(record, end_ - begin_);
    if (next_ == 0 || ended()) return absl::OkStatus();
    SHOAL_ASSIGN_OR_RETURN(next_, file_->SkipTowards(next_));
    return absl::OkStatus();
  }

  absl::Status Read(int64_t most, RecordChunk& chunk) override {
    if (ended()) return absl::OkStatus();
    if (next_in_block_ == block_records_) SHOAL_RETURN_IF_ERROR(StartBlock());
    const bool before_part = next_ < begin_;
    const int64_t count = std::min(block_records_ - next_in_block_,
                                   before_part ? begin_ - next_ : std::min(most, end_ - next_));
    const int64_t first = std::exchange(next_in_block_, next_in_block_ + count);
    next_ += count;
    if (before_part) return absl::OkStatus();
    chunk.storage = {block_};
    chunk.decoder = decoder_;
    chunk.records.reserve(count);
    for (int64_t i = first; i < first + count; ++i) {
      chunk.records.push_back({.position = i, .block = block_.get()});
    }
    return absl::OkStatus();
  }

  bool ended() const override { return next_ >= end_; }
  int64_t next_record() const override { return next_ - begin_; }
  double share_read() const override {
    return ended() ? 1 : std::max(0.0, static_cast<double>(next_ - begin_) / (end_ - begin_));
  }
  std::optional<int64_t> records() const override { return end_ - begin_; }

 private:
  absl::Status StartBlock() {
    block_.reset();
    SHOAL_ASSIGN_OR_RETURN(BlockFile::Block next, file_->Next());
    block_ = std::make_shared<LazyBlock>(shelf_, std::move(next.load));
    block_records_ = next.records;
    next_in_block_ = 0;
    return next.in_turn ? block_->Get().status() : absl::OkStatus();
  }

  const std::unique_ptr<BlockFile> file_;
  const Shelf<SampleBlock> shelf_;
  const std::shared_ptr<const RecordDecoder> decoder_;
  // These three count the file's records.
  const int64_t end_;
  const int64_t begin_;
  int64_t next_ = 0;
  std::shared_ptr<LazyBlock> block_;
  int64_t block_records_ = 0;
  int64_t next_in_block_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RecordSource>> OpenFileCursor(const DataSpec& spec,
                                                             const std::string& path,
                                                             const CursorOptions& options) {
  if (options.file_bytes) {
    SHOAL_ASSIGN_OR_RETURN(const InputStat stat, StatInputFile(path));
    if (stat.bytes != *options.file_bytes) {
      return BadInput(path, " has ", stat.bytes, " bytes, and had ", *options.file_bytes,
                      " on the first rank; every host must see the same data files, and they ",
                      "must not change");
    }
  }
  SHOAL_ASSIGN_OR_RETURN(const DataFormat format, DetectFormat(spec, path));
  if (IsTextFormat(format)) return OpenTextCursor(spec, path, options);
  SHOAL_ASSIGN_OR_RETURN(auto file,
                         OpenBlockFile(spec, format, path, {options.threads, options.log}));
  auto cursor = std::make_unique<BlockCursor>(spec, std::move(file), options);
  SHOAL_RETURN_IF_ERROR(cursor->Seek(options.record));
  return cursor;
}

absl::StatusOr<FileSurvey> SurveyFile(const DataSpec& spec, const std::string& path,
                                      int64_t sample_bytes) {
  SHOAL_ASSIGN_OR_RETURN(const DataFormat format, DetectFormat(spec, path));
  if (IsTextFormat(format)) return SurveyText(spec, path, sample_bytes);
  SHOAL_ASSIGN_OR_RETURN(const auto file, OpenBlockFile(spec, format, path, {}));
  SHOAL_ASSIGN_OR_RETURN(const InputStat stat, StatInputFile(path));
  return FileSurvey{.bytes = stat.bytes,
                    .records = file->records(),
                    .extent = file->records(),
                    .cuts = file->Cuts(),
                    .working_bytes = file->working_bytes()};
}

absl::Status VisitSamples(DataSpec spec, const std::string& path,
                          absl::FunctionRef<bool(const Samples&)> visit, FilePart part) {
  constexpr int64_t kRowsAtOnce = 256;
  constexpr size_t kKeptBytesAtOnce = 4 << 20;
  spec = WithoutTwinsAndGroup(std::move(spec));
  spec.skip_bad_rows = true;
  SHOAL_ASSIGN_OR_RETURN(const auto cursor, OpenFileCursor(spec, path, {.part = std::move(part)}));
  Samples samples;
  while (!cursor->ended()) {
    samples.Reset(spec);
    absl::Status failure;
    size_t cells = 0;
    size_t kept_bytes = 0;
    while (failure.ok() && !cursor->ended() && samples.size() < kRowsAtOnce) {
      RecordChunk chunk;
      failure = cursor->Read(kRowsAtOnce - samples.size(), chunk);
      if (chunk.records.empty()) continue;
      SHOAL_RETURN_IF_ERROR(chunk.decoder->Decode(chunk.records, /*is_last=*/false, samples));
      for (; cells < samples.kept.size(); ++cells) kept_bytes += samples.kept[cells].size();
      if (kept_bytes >= kKeptBytesAtOnce) break;
    }
    if (samples.size() > 0 && !visit(samples)) break;
    SHOAL_RETURN_IF_ERROR(failure);
  }
  return absl::OkStatus();
}

}  // namespace shoal
