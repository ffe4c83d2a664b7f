#include "io/frames/frame_file.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "io/dataset/in_parallel.h"
#include "io/files/checksum.h"
#include "io/formats/arrow/arrow_column.h"
#include "io/formats/blocks/block_decoder.h"
#include "io/formats/columnar/columnar_reader.h"
#include "io/formats/limits.h"
#include "io/frames/frame.h"
#include "kernels/runtime/host/cpu_threads.h"

namespace shoal {
namespace {

// A frame could be cut anywhere. It is cut where pyarrow would end its row groups, so that `init`
// samples the same rows as in that Parquet file.
constexpr int64_t kFrameRowsBetweenCuts = 1 << 20;
// Threads decode whole blocks, and only for the next few batches. Small ones keep them all busy.
constexpr int64_t kFrameBlockRowsOnThreads = 1024;
constexpr int64_t kFrameRowsHashedAtOnce = 1024;

struct FrameColumns {
  static absl::StatusOr<FrameColumns> Of(const std::string& address) {
    SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Frame> frame, Frame::Find(address));
    FrameColumns columns = {frame, ListLeaves(frame->schema())};
    if (std::ssize(columns.leaves) <= kMaxColumns) return columns;
    return BadInput(address, ": more than the limit of ", kMaxColumns, " columns");
  }

  std::vector<ColumnInfo> Infos() const {
    std::vector<ColumnInfo> infos;
    infos.reserve(leaves.size());
    for (const ArrowLeaf& leaf : leaves) infos.push_back(leaf.info);
    return infos;
  }

  // A source for one Read of the rows from `begin` to before `end`.
  OwnedSource Open(size_t place, int64_t begin, int64_t end) const {
    auto column = std::make_unique<ArrowColumn>(leaves[place]);
    for (const auto& piece : frame->Pieces(column->field(), begin, end)) column->Append(piece);
    return column;
  }

  std::shared_ptr<const Frame> frame;
  std::vector<ArrowLeaf> leaves;
};

class FrameFile : public BlockFile {
 public:
  FrameFile(const DataSpec& spec, FrameColumns columns, ColumnPlaces places, int threads)
      : row_bytes_(DecodedRowBytes(places)),
        block_rows_(std::clamp(kColumnarBlockBytes / row_bytes_, int64_t{1},
                               threads > 1 ? kFrameBlockRowsOnThreads : kMostRowsReadAhead)),
        reading_(std::make_shared<Reading>(Reading{spec, std::move(columns), std::move(places)})) {}

  int64_t records() const override { return reading_->columns.frame->rows(); }

  std::optional<std::vector<int64_t>> Cuts() const override {
    std::vector<int64_t> cuts;
    for (int64_t cut = kFrameRowsBetweenCuts; cut < records(); cut += kFrameRowsBetweenCuts) {
      cuts.push_back(cut);
    }
    return cuts;
  }

  // A block's values are held as they are read, and as they are decoded.
  int64_t working_bytes() const override {
    return 2 * std::min(kColumnarBlockBytes, row_bytes_ * kMostRowsReadAhead);
  }

  absl::StatusOr<int64_t> SkipTowards(int64_t record) override { return next_row_ = record; }

  absl::StatusOr<Block> Next() override {
    const int64_t rows = std::min(block_rows_, records() - next_row_);
    const int64_t first = std::exchange(next_row_, next_row_ + rows);
    return Block{.records = rows, .load = [reading = reading_, first, rows](SampleBlock& block) {
                   return reading->Decode(first, rows, block);
                 }};
  }

 private:
  // What the blocks need, which may outlive the file.
  struct Reading {
    absl::Status Decode(int64_t first, int64_t rows, SampleBlock& block) const {
      BlockDecoder decoder(spec, places, columns.frame->address(),
                           [&](int place) { return columns.Open(place, first, first + rows); });
      return decoder.Decode(first, rows, /*threads=*/1, block);
    }

    const DataSpec& spec;
    FrameColumns columns;
    ColumnPlaces places;
  };

  const int64_t row_bytes_;
  const int64_t block_rows_;
  const std::shared_ptr<const Reading> reading_;
  int64_t next_row_ = 0;
};

template <typename Items>
uint64_t ChecksumOfItems(const Items& items, uint64_t seed) {
  const std::span all(items);
  return Checksum({reinterpret_cast<const char*>(all.data()), all.size_bytes()}, seed);
}

// Hashes the values as the decoders get them, in which the widths of integers and the layouts of
// texts and lists no longer show. `starts` are those of the stretches of rows that count.
uint64_t HashFrameColumn(const FrameColumns& columns, size_t place, std::span<const int64_t> starts,
                         absl::FunctionRef<void()> on_progress) {
  const ColumnInfo& info = columns.leaves[place].info;
  uint64_t hash = Checksum(info.name);
  if (info.type == ColumnType::kUnreadable) return hash;
  for (const int64_t begin : starts) {
    const int64_t end = std::min(begin + kFrameRowsHashedAtOnce, columns.frame->rows());
    const OwnedSource source = columns.Open(place, begin, end);
    const absl::StatusOr<const TypedColumn*> column = source->Read(end - begin);
    if (!column.ok()) continue;  // A list is too long, which a run that uses it reports.
    const TypedValues& values = (*column)->values;
    hash = ChecksumOfItems((*column)->counts, hash);
    hash = ChecksumOfItems(values.integers, hash);
    hash = ChecksumOfItems(values.reals, hash);
    hash = ChecksumOfItems(values.ends, Checksum(values.bytes, hash));
    on_progress();
  }
  return hash;
}

}  // namespace

absl::StatusOr<std::unique_ptr<BlockFile>> OpenFrameFile(const DataSpec& spec,
                                                         const std::string& address,
                                                         const BlockFileOptions& options) {
  SHOAL_ASSIGN_OR_RETURN(FrameColumns columns, FrameColumns::Of(address));
  SHOAL_ASSIGN_OR_RETURN(ColumnPlaces places, LocateTypedColumns(spec, address, columns.Infos()));
  return std::make_unique<FrameFile>(spec, std::move(columns), std::move(places), options.threads);
}

absl::StatusOr<std::vector<ColumnInfo>> ListFrameColumns(const std::string& address) {
  SHOAL_ASSIGN_OR_RETURN(const FrameColumns columns, FrameColumns::Of(address));
  return columns.Infos();
}

absl::StatusOr<uint64_t> HashFrameEnds(const std::string& address) {
  SHOAL_ASSIGN_OR_RETURN(const FrameColumns columns, FrameColumns::Of(address));
  const int64_t starts[] = {0,
                            std::max<int64_t>(0, columns.frame->rows() - kFrameRowsHashedAtOnce)};
  std::vector<uint64_t> hashes(columns.leaves.size());
  for (size_t i = 0; i < hashes.size(); ++i) hashes[i] = HashFrameColumn(columns, i, starts, [] {});
  return ChecksumOfItems(hashes, 0);
}

absl::StatusOr<uint64_t> HashWholeFrame(const std::string& address,
                                        absl::FunctionRef<void()> on_progress) {
  SHOAL_ASSIGN_OR_RETURN(const FrameColumns columns, FrameColumns::Of(address));
  std::vector<int64_t> starts;
  for (int64_t row = 0; row < columns.frame->rows(); row += kFrameRowsHashedAtOnce) {
    starts.push_back(row);
  }
  std::vector<uint64_t> hashes(columns.leaves.size());
  const auto hash_column = [&](size_t place, absl::FunctionRef<void()> on_rows) {
    hashes[place] = HashFrameColumn(columns, place, starts, on_rows);
    return absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(RunInParallel(hashes.size(), DefaultThreads(), hash_column, on_progress));
  return ChecksumOfItems(hashes, 0);
}

}  // namespace shoal
