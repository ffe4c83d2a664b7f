#include "io/formats/fixed/fixed_file.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <utility>

#include "io/files/open_files.h"
#include "io/formats/blocks/block_decoder.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little);

// Each column makes a pass over a block's bytes, so they should stay in the cache.
constexpr int64_t kFixedBlockBytes = 1 << 20;

struct FixedPlan {
  const DataSpec& spec;
  FixedLayout layout;
  ColumnPlaces places;
  std::shared_ptr<OpenFiles> files;
};

class StridedSource : public ColumnSource {
 public:
  StridedSource(const FixedColumn& column, const char* rows, int64_t row_bytes)
      : type_(column.type),
        items_(column.items),
        next_(rows + column.first_item * column.type.bytes),
        row_bytes_(row_bytes) {
    column_.is_list = items_ != 1;
    column_.values.kind = type_.kind;
  }

  absl::StatusOr<const TypedColumn*> Read(int64_t rows) override {
    column_.counts.assign(rows, items_);
    TypedValues& values = column_.values;
    if (values.is_real()) {
      type_.bytes == 4 ? Copy<float>(rows, values.reals) : Copy<double>(rows, values.reals);
    } else if (type_.kind == ValueKind::kSigned) {
      CopyIntegers<int8_t, int16_t, int32_t>(rows);
    } else {
      CopyIntegers<uint8_t, uint16_t, uint32_t>(rows);
    }
    return &column_;
  }

 private:
  template <typename Byte, typename Half, typename Word>
  void CopyIntegers(int64_t rows) {
    std::vector<int64_t>& to = column_.values.integers;
    if (type_.bytes <= 2) return type_.bytes == 1 ? Copy<Byte>(rows, to) : Copy<Half>(rows, to);
    type_.bytes == 4 ? Copy<Word>(rows, to) : Copy<int64_t>(rows, to);
  }

  template <typename Stored, typename Value>
  void Copy(int64_t rows, std::vector<Value>& values) {
    values.resize(rows * items_);
    Value* to = values.data();
    for (int64_t row = 0; row < rows; ++row, ++rows_read_) {
      const char* from = next_ + rows_read_ * row_bytes_;
      for (int32_t i = 0; i < items_; ++i, from += sizeof(Stored)) {
        std::array<char, sizeof(Stored)> bytes;
        std::memcpy(bytes.data(), from, sizeof(Stored));
        if (type_.big_endian) std::ranges::reverse(bytes);
        *to++ = std::bit_cast<Stored>(bytes);  // NOLINT(bugprone-signed-char-misuse)
      }
    }
  }

  const FixedType type_;
  const int32_t items_;
  const char* const next_;
  const int64_t row_bytes_;
  int64_t rows_read_ = 0;
  TypedColumn column_;
};

absl::Status LoadFixedBlock(const FixedPlan& plan, int64_t first, int64_t rows,
                            SampleBlock& block) {
  const FixedLayout& layout = plan.layout;
  std::vector<std::vector<char>> arrays(layout.arrays.size());
  std::shared_ptr<InputFile> file;  // Outside the loop, since arrays in a row share a file.
  for (const int place : PlacesInUse(plan.places)) {
    const size_t array = layout.columns[place].array;
    if (!arrays[array].empty()) continue;
    SHOAL_ASSIGN_OR_RETURN(file, plan.files->Get(layout.arrays[array].path));
    SHOAL_RETURN_IF_ERROR(
        ReadFixedRows(*file, layout.arrays[array], layout.records, first, rows, arrays[array]));
  }
  BlockDecoder decoder(plan.spec, plan.places, layout.name, [&](int place) {
    const FixedColumn& column = layout.columns[place];
    const std::vector<char>& bytes = arrays[column.array];
    return std::make_unique<StridedSource>(column, bytes.data(), std::ssize(bytes) / rows);
  });
  return decoder.Decode(first, rows, /*threads=*/1, block);
}

std::vector<ChecksummedBytes> ChecksumsInUse(const FixedPlan& plan) {
  std::set<size_t> arrays;
  for (const int place : PlacesInUse(plan.places)) arrays.insert(plan.layout.columns[place].array);
  std::vector<ChecksummedBytes> members;
  for (const size_t array : arrays) {
    if (const auto& checksum = plan.layout.arrays[array].checksum) members.push_back(*checksum);
  }
  return members;
}

class FixedFile : public BlockFile {
 public:
  FixedFile(FixedPlan plan, std::vector<std::shared_ptr<InputFile>> files)
      : plan_(std::make_shared<const FixedPlan>(std::move(plan))), files_(std::move(files)) {
    if (auto members = ChecksumsInUse(*plan_); !members.empty()) {
      checksums_ = std::make_shared<ChecksumPass>(std::move(members), plan_->files);
    }
    int64_t record_bytes = 1;
    for (const FixedArray& array : plan_->layout.arrays) {
      record_bytes += array.width * array.item_bytes;
    }
    const int64_t block_bytes = std::max(kFixedBlockBytes, files_.front()->good_read_bytes());
    block_rows_ = std::clamp<int64_t>(block_bytes / record_bytes, 1, block_bytes / 256);
  }

  int64_t records() const override { return plan_->layout.records; }

  // A checksum covers a whole array, so only a reader that starts at the first record can check it.
  std::optional<std::vector<int64_t>> Cuts() const override {
    if (checksums_ == nullptr) return std::nullopt;
    return std::vector<int64_t>();
  }

  absl::StatusOr<int64_t> SkipTowards(int64_t record) override {
    if (record > 0) checksums_.reset();
    return next_ = record;
  }

  absl::StatusOr<Block> Next() override {
    const int64_t rows = std::min(block_rows_, records() - next_);
    const int64_t first = std::exchange(next_, next_ + rows);
    const double share = static_cast<double>(next_) / static_cast<double>(records());
    auto load = [plan = plan_, checksums = checksums_, share, first, rows](SampleBlock& block) {
      if (checksums != nullptr) SHOAL_RETURN_IF_ERROR(checksums->StayAheadOf(share));
      return LoadFixedBlock(*plan, first, rows, block);
    };
    return Block{.records = rows, .load = std::move(load)};
  }

 private:
  const std::shared_ptr<const FixedPlan> plan_;
  const std::vector<std::shared_ptr<InputFile>> files_;  // Keeps them open for the blocks.
  std::shared_ptr<ChecksumPass> checksums_;              // May be null.
  int64_t block_rows_;
  int64_t next_ = 0;
};

}  // namespace

absl::Status ReadFixedRows(const InputFile& file, const FixedArray& array, int64_t records,
                           int64_t first, int64_t rows, std::vector<char>& bytes) {
  const int64_t item = array.item_bytes;
  bytes.resize(rows * array.width * item);
  if (!array.by_column) return file.Read(array.offset + first * array.width * item, bytes);
  std::vector<char> items(rows * item);
  for (int64_t column = 0; column < array.width; ++column) {
    SHOAL_RETURN_IF_ERROR(file.Read(array.offset + (column * records + first) * item, items));
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(&bytes[(row * array.width + column) * item], &items[row * item], item);
    }
  }
  return absl::OkStatus();
}

std::vector<ColumnInfo> FixedLayout::Columns() const {
  std::vector<ColumnInfo> infos;
  for (const FixedColumn& column : columns) {
    const ColumnType type = IsReal(column.type.kind) ? ColumnType::kFloat : ColumnType::kOther;
    infos.push_back({column.name, type, column.items != 1});
  }
  return infos;
}

absl::StatusOr<std::unique_ptr<BlockFile>> OpenFixedFile(const DataSpec& spec, FixedLayout layout,
                                                         const BlockFileOptions& options) {
  SHOAL_ASSIGN_OR_RETURN(ColumnPlaces places,
                         LocateTypedColumns(spec, layout.name, layout.Columns()));
  const auto files = std::make_shared<OpenFiles>(options.log);
  std::vector<std::shared_ptr<InputFile>> opened;
  for (const FixedArray& array : layout.arrays) {
    SHOAL_ASSIGN_OR_RETURN(opened.emplace_back(), files->Get(array.path));
  }
  if (opened.empty()) return BadInput(layout.name, ": the files hold no arrays");
  return std::make_unique<FixedFile>(FixedPlan{spec, std::move(layout), std::move(places), files},
                                     std::move(opened));
}

}  // namespace shoal
