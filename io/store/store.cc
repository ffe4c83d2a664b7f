#include "io/store/store.h"

#include <algorithm>
#include <map>
#include <utility>

#include "io/characters.h"
#include "io/store/chunk_reader.h"
#include "io/store/limits.h"
#include "io/store/manifest_checks.h"
#include "io/store/safetensors.h"

namespace shoal {
namespace {

Region Intersect(const Region& a, const Region& b) {
  const int64_t row = std::max(a.first_row, b.first_row);
  const int64_t col = std::max(a.first_col, b.first_col);
  return {row, col, std::min(a.first_row + a.rows, b.first_row + b.rows) - row,
          std::min(a.first_col + a.cols, b.first_col + b.cols) - col};
}

// Turns the bytes of a piece's rows, cut anywhere, into blocks of whole rows.
struct RowCutter {
  absl::Status Take(std::span<char> bytes, TensorStore::Sink sink) {
    const size_t row_bytes = piece.cols * SizeOf(type);
    const auto give = [&](char* data, int64_t rows) {
      const Matrix block = {data, type, rows, piece.cols, piece.cols};
      rows_given += rows;
      return sink(wanted.first_row + rows_given - rows, wanted.first_col,
                  block.Columns(wanted.first_col - piece.first_col, wanted.cols));
    };
    while (!bytes.empty()) {
      if (split_row.empty() && bytes.size() >= row_bytes) {
        const size_t rows = bytes.size() / row_bytes;
        SHOAL_RETURN_IF_ERROR(give(bytes.data(), static_cast<int64_t>(rows)));
        bytes = bytes.subspan(rows * row_bytes);
        continue;
      }
      const std::span<char> more =
          bytes.first(std::min(bytes.size(), row_bytes - split_row.size()));
      split_row.insert(split_row.end(), more.begin(), more.end());
      bytes = bytes.subspan(more.size());
      if (split_row.size() == row_bytes) {
        SHOAL_RETURN_IF_ERROR(give(std::exchange(split_row, {}).data(), 1));
      }
    }
    return absl::OkStatus();
  }

  DType type;
  Region piece;
  Region wanted;
  int64_t rows_given = 0;
  std::vector<char> split_row;
};

class FolderStore : public TensorStore {
 public:
  FolderStore(std::filesystem::path folder, Manifest manifest)
      : folder_(std::move(folder)), manifest_(std::move(manifest)), files_(manifest_.files.size()) {
    for (size_t i = 0; i < files_.size(); ++i) file_numbers_[manifest_.files[i].name] = i;
    for (const StoredTensor& tensor : manifest_.tensors) {
      tensors_[tensor.name] = &tensor;
      for (const StoredPiece& piece : tensor.pieces) {
        files_[file_numbers_.at(piece.file)].places.push_back({&tensor, &piece.region});
      }
    }
  }

  absl::Status OpenFiles() {
    SHOAL_ASSIGN_OR_RETURN(reader_, ChunkReader::Open(folder_, manifest_.files));
    return absl::OkStatus();
  }

  const std::filesystem::path& folder() const override { return folder_; }
  const Manifest& manifest() const override { return manifest_; }

  const StoredTensor* Find(std::string_view name) const override {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? nullptr : found->second;
  }

  absl::Status Read(const StoredTensor& tensor, const Region& region, Sink sink) override {
    if (region.rows == 0 || region.cols == 0) return absl::OkStatus();
    if (!IsInside(region, tensor.rows, tensor.cols)) {
      return BadInput(folder_.native(), ": tensor ", Excerpt(tensor.name), " is only ", tensor.rows,
                      " x ", tensor.cols);
    }
    std::vector<ByteRange> ranges;
    std::vector<RowCutter> cutters;
    for (const StoredPiece& piece : tensor.pieces) {
      const Region wanted = Intersect(piece.region, region);
      if (wanted.rows <= 0 || wanted.cols <= 0) continue;
      const size_t file = file_numbers_.at(piece.file);
      SHOAL_ASSIGN_OR_RETURN(const int64_t offset, OffsetOf(tensor, file));
      const int64_t row_bytes = piece.region.cols * SizeOf(tensor.type);
      const int64_t begin = offset + (wanted.first_row - piece.region.first_row) * row_bytes;
      ranges.push_back({.file = file,
                        .begin = begin,
                        .end = begin + wanted.rows * row_bytes,
                        .shared = wanted.cols < piece.region.cols});
      cutters.push_back({tensor.type, piece.region, wanted});
    }
    return reader_->Read(
        ranges, [&](size_t i, std::span<char> bytes) { return cutters[i].Take(bytes, sink); });
  }

  absl::StatusOr<Matrix> Map(const StoredTensor& tensor) override {
    Matrix values = {nullptr, tensor.type, tensor.rows, tensor.cols, tensor.cols};
    if (tensor.pieces.empty()) return values;
    if (tensor.pieces.size() > 1) {
      return BadInput(folder_.native(), ": tensor ", Excerpt(tensor.name), " is in ",
                      tensor.pieces.size(), " pieces, so it cannot be mapped");
    }
    const size_t file = file_numbers_.at(tensor.pieces[0].file);
    SHOAL_ASSIGN_OR_RETURN(const int64_t offset, OffsetOf(tensor, file));
    std::shared_ptr<char>& mapping = files_[file].mapping;
    if (mapping == nullptr) {
      SHOAL_ASSIGN_OR_RETURN(const auto disk, reader_->OpenFile(file));
      SHOAL_ASSIGN_OR_RETURN(mapping, disk->Map());
    }
    values.data = mapping.get() + offset;
    return values;
  }

  absl::Status CheckHeaders() override {
    for (size_t i = 0; i < files_.size(); ++i) SHOAL_RETURN_IF_ERROR(ReadHeader(i));
    return absl::OkStatus();
  }

  absl::Status Verify() override {
    SHOAL_RETURN_IF_ERROR(CheckHeaders());
    std::vector<ByteRange> ranges;
    for (size_t i = 0; i < files_.size(); ++i) ranges.push_back({i, 0, manifest_.files[i].bytes});
    return reader_->Read(ranges, [](size_t, std::span<char>) { return absl::OkStatus(); });
  }

  void CloseFiles() override { reader_->CloseFiles(); }

 private:
  struct Place {
    const StoredTensor* tensor = nullptr;
    const Region* region = nullptr;
    int64_t offset = 0;  // The piece's place in the file, once its header is read.
  };
  struct File {
    Place* Find(const StoredTensor* tensor) {
      const auto found = std::ranges::lower_bound(places, tensor, {}, &Place::tensor);
      return found != places.end() && found->tensor == tensor ? &*found : nullptr;
    }

    std::vector<Place> places;  // They follow the manifest, and so are sorted by `tensor`.
    bool header_read = false;
    std::shared_ptr<char> mapping;
  };

  absl::StatusOr<int64_t> OffsetOf(const StoredTensor& tensor, size_t file) {
    SHOAL_RETURN_IF_ERROR(ReadHeader(file));
    const Place* place = files_[file].Find(Find(tensor.name));
    SHOAL_CHECK(place != nullptr);
    return place->offset;
  }

  absl::StatusOr<std::string> ReadBytes(const ByteRange& range) {
    std::string text;
    SHOAL_RETURN_IF_ERROR(reader_->Read({&range, 1}, [&](size_t, std::span<char> bytes) {
      text.append(bytes.data(), bytes.size());
      return absl::OkStatus();
    }));
    return text;
  }

  absl::Status ReadHeader(size_t file) {
    const bool holds_tensors =
        !files_[file].places.empty() || manifest_.files[file].name.ends_with(".safetensors");
    if (files_[file].header_read || !holds_tensors) return absl::OkStatus();
    const int64_t file_bytes = manifest_.files[file].bytes;
    const std::string context = reader_->PathOf(file) + ": bad header";
    SHOAL_ASSIGN_OR_RETURN(const std::string start, ReadBytes({file, 0, kHeaderLengthBytes}));
    const absl::StatusOr<int64_t> length = ParseHeaderLength(start, file_bytes);
    SHOAL_RETURN_IF_ERROR(WithContext(length.status(), context));
    const int64_t data_start = kHeaderLengthBytes + *length;
    SHOAL_ASSIGN_OR_RETURN(const std::string json,
                           ReadBytes({file, kHeaderLengthBytes, data_start}));
    const auto entries = ParseHeader(json, file_bytes);
    SHOAL_RETURN_IF_ERROR(WithContext(entries.status(), context));
    SHOAL_RETURN_IF_ERROR(WithContext(PlacePieces(*entries, data_start, files_[file]), context));
    files_[file].header_read = true;
    return absl::OkStatus();
  }

  absl::Status PlacePieces(std::span<const HeaderEntry> entries, int64_t data_start, File& file) {
    for (const HeaderEntry& entry : entries) {
      Place* place = file.Find(Find(entry.name));
      if (place == nullptr) {
        return BadInput("it has tensor ", Excerpt(entry.name),
                        ", which the manifest does not put there");
      }
      const Region& region = *place->region;
      if (entry.type != place->tensor->type || entry.rows != region.rows ||
          entry.cols != region.cols) {
        return BadInput("tensor ", Excerpt(entry.name), " is ", StoredTypeName(entry.type), " ",
                        entry.rows, " x ", entry.cols, ", and the manifest says ",
                        StoredTypeName(place->tensor->type), " ", region.rows, " x ", region.cols);
      }
      place->offset = data_start + entry.offset;
    }
    for (const Place& place : file.places) {
      if (place.offset == 0) return BadInput("it lacks tensor ", Excerpt(place.tensor->name));
    }
    return absl::OkStatus();
  }

  std::filesystem::path folder_;
  Manifest manifest_;
  std::vector<File> files_;
  std::map<std::string_view, size_t> file_numbers_;
  std::map<std::string_view, const StoredTensor*> tensors_;
  std::unique_ptr<ChunkReader> reader_;
};

}  // namespace

absl::StatusOr<Manifest> ReadManifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestFile;
  SHOAL_ASSIGN_OR_RETURN(const auto disk, DiskFile::Open(path));
  if (disk->bytes() > kMaxManifestBytes) {
    return BadInput(path.native(), ": it has ", disk->bytes(),
                    " bytes, and a manifest may have at most ", kMaxManifestBytes);
  }
  std::string text(disk->bytes(), '\0');
  SHOAL_RETURN_IF_ERROR(disk->Read(0, text, /*direct=*/false));
  absl::StatusOr<Manifest> manifest = ParseManifest(text);
  SHOAL_RETURN_IF_ERROR(WithContext(manifest.status(), path.native()));
  return manifest;
}

absl::StatusOr<std::unique_ptr<TensorStore>> TensorStore::Open(
    const std::filesystem::path& folder) {
  SHOAL_ASSIGN_OR_RETURN(Manifest manifest, ReadManifest(folder));
  auto store = std::make_unique<FolderStore>(folder, std::move(manifest));
  SHOAL_RETURN_IF_ERROR(store->OpenFiles());
  return store;
}

}  // namespace shoal
