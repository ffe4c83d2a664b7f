#include "io/formats/text/text_cursor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/characters.h"
#include "io/formats/text/row_decoder.h"
#include "io/formats/text/row_reader.h"
#include "io/formats/text/streams/line_numbers.h"
#include "io/formats/text/text_cuts.h"

namespace shoal {
namespace {

// The buffers of a TextFile and of its unpacker, and a block of rows.
constexpr int64_t kOpenTextBytes = 3 << 19;

// Finds one cell of each row, with less work than splitting all of it.
class CellFinder {
 public:
  CellFinder(const TextLayout& layout, int place) : layout_(layout), place_(place) {}

  // Nothing for a row that has no such cell, or cannot be split. Valid until the next call.
  std::optional<std::string_view> Find(std::string_view row) {
    const ColumnPlaces& places = layout_.places;
    if (places.IsConstant(place_)) {
      return TrimSpaces(places.constants[place_ - places.first_constant]);
    }
    if (layout_.json) {
      if (!json_.Split(row, *layout_.json).ok()) return std::nullopt;
      splitter_.Adopt(json_.cells());
    } else if (const std::optional<std::string_view> cell = FindAmongPlainCells(row)) {
      return cell;
    } else if (!splitter_.Split(row, layout_.syntax).ok()) {
      return std::nullopt;
    }
    if (place_ >= std::ssize(splitter_.cells())) return std::nullopt;
    return splitter_.cells()[place_];
  }

 private:
  // Gives up at a quote or an escape, and for a late cell, which CellSplitter reaches sooner.
  std::optional<std::string_view> FindAmongPlainCells(std::string_view row) const {
    constexpr int kLatestPlace = 4;
    const std::string& delimiter = layout_.syntax.delimiter;
    if (delimiter.size() != 1 || place_ > kLatestPlace) return std::nullopt;
    size_t begin = 0;
    int place = 0;
    for (size_t at = 0; at <= row.size(); ++at) {
      if (at == row.size() || row[at] == delimiter[0]) {
        if (place++ == place_) return TrimSpaces(row.substr(begin, at - begin));
        begin = at + 1;
      } else if (row[at] == '"' || row[at] == '\\') {
        break;
      }
    }
    return std::nullopt;
  }

  const TextLayout& layout_;
  const int place_;
  JsonSplitter json_;
  CellSplitter splitter_;
};

class TextDecoder : public RecordDecoder {
 public:
  TextDecoder(const DataSpec& spec, TextLayout layout, int64_t line_origin)
      : spec_(spec), layout_(std::move(layout)), line_origin_(line_origin) {}

  absl::Status Decode(std::span<const Record> records, bool /*is_last*/,
                      Samples& samples) const override {
    RowDecoder decoder(spec_, samples);
    for (const Record& record : records) {
      const int64_t sample = samples.size();
      absl::Status status = decoder.Append(record.bytes, record.position, layout_);
      if (status.ok()) continue;
      if (decoder.is_full()) return status;
      samples.BlankLast(spec_,
                        {sample, CountedFrom(line_origin_, layout_.path, record.position, status)});
    }
    return absl::OkStatus();
  }

  absl::Status ReadHoldoutKeys(std::span<const Record> records, RecordKeys& found) const override {
    const HoldoutKeyReader reader(spec_);
    CellFinder finder(layout_, layout_.places.holdout);
    found.is_constant = layout_.places.IsConstant(layout_.places.holdout);
    found.keys.clear();
    for (const Record& record : records) {
      const std::optional<std::string_view> cell = finder.Find(record.bytes);
      found.keys.push_back(cell ? reader.KeyOf(*cell, layout_.decimal_mark).value_or(kKeyOfBadRow)
                                : kKeyOfBadRow);
    }
    return absl::OkStatus();
  }

 private:
  const DataSpec& spec_;
  const TextLayout layout_;
  const int64_t line_origin_;
};

class TextCursor : public RecordSource {
 public:
  // The part is the bytes from `begin` to `end` of the file, and `rows` is at its record `next`.
  TextCursor(const DataSpec& spec, RowReader rows, int64_t begin, int64_t end, int64_t next)
      : rows_(std::move(rows)),
        decoder_(std::make_shared<TextDecoder>(spec, rows_.layout(), rows_.line_origin())),
        begin_(begin),
        end_(end),
        next_(next) {}

  absl::Status Read(int64_t most, RecordChunk& chunk) override {
    chunk.decoder = decoder_;
    absl::Status status = rows_.Read(most, chunk);
    next_ += chunk.size();
    return status;
  }

  bool ended() const override { return rows_.ended(); }
  int64_t next_record() const override { return next_; }
  int64_t next_byte() const override { return rows_.is_plain() ? rows_.next_byte() : 0; }
  double share_read() const override {
    return std::clamp((rows_.offset() - begin_) / std::max<int64_t>(1, end_ - begin_), 0.0, 1.0);
  }

 private:
  RowReader rows_;
  const std::shared_ptr<const RecordDecoder> decoder_;
  const int64_t begin_;
  const int64_t end_;
  int64_t next_;
};

absl::StatusOr<RowReader> OpenRows(const DataSpec& spec, const std::string& path,
                                   std::shared_ptr<ReadLog> log) {
  SHOAL_ASSIGN_OR_RETURN(RowReader rows, RowReader::Open(path, spec.encoding, std::move(log)));
  SHOAL_ASSIGN_OR_RETURN(const TextLayout layout,
                         DetectLayout(spec, path, rows.head(), rows.head_ends_file()));
  rows.Start(layout);
  return rows;
}

// Counts rows until about `bytes` of the file are read, or many times as much text. Only a failure
// at the first row is reported here; a later one comes up in the pass that reaches it.
absl::StatusOr<int64_t> CountRowsUpTo(double bytes, RowReader& rows) {
  const int64_t most_text = rows.next_byte() + (16 << 20);
  int64_t count = 0;
  absl::Status status;
  while (status.ok() && !rows.ended() &&
         (count == 0 || (rows.offset() < bytes && rows.next_byte() < most_text))) {
    RecordChunk chunk;
    status = rows.Read(INT64_MAX, chunk);
    count += chunk.size();
  }
  if (count == 0) SHOAL_RETURN_IF_ERROR(status);
  return count;
}

// The rows for each byte of a plain file, from a few places; 0 if it has no cut at one of them.
absl::StatusOr<double> SampleDensity(const RowReader& rows, int64_t sample_bytes) {
  constexpr int kPlaces = 4;
  // Each cut takes a search through some dozen rows.
  constexpr double kLeastDensity = 1.0 / (32 << 10);
  const InputFile& file = rows.file();
  double density = 0;
  for (int place = 0; place < kPlaces; ++place) {
    const int64_t from = file.bytes() / (2 * kPlaces) * (2 * place + 1);
    SHOAL_ASSIGN_OR_RETURN(const std::optional<TextCut> cut,
                           FindTextCut(file, rows.layout(), from, file.bytes(),
                                       std::max<int64_t>(sample_bytes / kPlaces, 32 << 10)));
    if (!cut || cut->rows_per_byte < kLeastDensity) return 0;
    density += cut->rows_per_byte / kPlaces;
  }
  return density;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RecordSource>> OpenTextCursor(const DataSpec& spec,
                                                             const std::string& path,
                                                             const CursorOptions& options) {
  SHOAL_ASSIGN_OR_RETURN(RowReader rows, OpenRows(spec, path, options.log));
  const int64_t bytes = rows.file().bytes();
  const int64_t first_row = rows.next_byte();
  const std::vector<int64_t>& later = options.part.later_cuts;
  // The row at which `cut` takes effect, which is before the cut `later[next]`.
  const auto row_at = [&](int64_t cut, size_t next) -> absl::StatusOr<std::optional<int64_t>> {
    if (!rows.is_plain() || cut < first_row) return std::nullopt;
    const int64_t limit = next < later.size() ? std::min(later[next], bytes) : bytes;
    SHOAL_ASSIGN_OR_RETURN(const std::optional<TextCut> found,
                           FindTextCut(rows.file(), rows.layout(), cut, limit));
    if (!found) return std::nullopt;
    if (options.on_cut) options.on_cut(cut, found->opening);
    return found->byte;
  };

  std::optional<int64_t> begin = 0;
  if (options.part.begin > 0) {
    SHOAL_ASSIGN_OR_RETURN(begin, row_at(options.part.begin, 0));
  }
  std::optional<int64_t> end;
  for (size_t i = 0; begin && !end && i < later.size(); ++i) {
    SHOAL_ASSIGN_OR_RETURN(end, row_at(later[i], i + 1));
  }
  const int64_t from = begin.value_or(bytes);
  const int64_t to = end.value_or(bytes);
  const bool jumps = rows.is_plain() && options.record > 0 && options.byte > from;
  const int64_t start = jumps ? std::min(options.byte, to) : from;
  if (start > 0 || to < bytes) rows.Narrow(start > 0 ? start : first_row, to);
  return std::make_unique<TextCursor>(spec, std::move(rows), from, to, jumps ? options.record : 0);
}

absl::StatusOr<FileSurvey> SurveyText(const DataSpec& spec, const std::string& path,
                                      int64_t sample_bytes) {
  SHOAL_ASSIGN_OR_RETURN(RowReader rows, OpenRows(spec, path, nullptr));
  const InputFile& file = rows.file();
  const auto bytes = static_cast<double>(file.bytes());
  // The head has grown by doubling, and a long row has the block before it beside its own.
  const int64_t buffers = kOpenTextBytes + 2 * std::ssize(rows.head()) + rows.history_bytes() +
                          std::min(file.bytes(), file.good_read_bytes());
  FileSurvey survey = {.bytes = file.bytes(),
                       .extent = file.bytes(),
                       .cuts = std::vector<int64_t>(),
                       .working_bytes = buffers};
  SHOAL_ASSIGN_OR_RETURN(const int64_t first_rows, CountRowsUpTo(0, rows));
  survey.records = first_rows;
  if (first_rows == 0) return survey;

  double density = 0;
  if (rows.is_plain() && !rows.ended()) {
    SHOAL_ASSIGN_OR_RETURN(density, SampleDensity(rows, sample_bytes));
  }
  if (density > 0 || (rows.is_plain() && rows.ended())) survey.cuts.reset();
  if (density == 0 || bytes <= 2.0 * sample_bytes) {
    // Between two places, since an unpacker is always some way ahead of the rows.
    const double start = rows.offset();
    const int64_t more = CountRowsUpTo(start + sample_bytes, rows).value_or(0);
    survey.records += more;
    const double read = rows.offset() - start;
    if (density == 0) density = read >= 1 ? more / read : survey.records / std::max(start, 1.0);
  }
  if (!rows.ended()) survey.records += std::llround(density * (bytes - rows.offset()));
  return survey;
}

}  // namespace shoal
