#include "io/store/tensor_writer.h"

#include <algorithm>
#include <array>
#include <future>
#include <numeric>

#include "io/characters.h"
#include "io/files/checksum.h"
#include "io/files/disk_file.h"
#include "io/files/output_file.h"
#include "io/files/publish.h"
#include "io/store/limits.h"
#include "io/store/manifest_checks.h"
#include "io/store/safetensors.h"

namespace shoal {
namespace {

// Takes a file's bytes in order. Each full chunk is hashed and written while the next ones fill.
class ChunkWriter {
 public:
  ChunkWriter(const DiskFile& disk, StoredFile& file) : disk_(disk), file_(file) {}

  // The free part of the current chunk.
  std::span<char> Room() {
    const int64_t bytes = std::min(file_.chunk_bytes, file_.bytes - chunk_ * file_.chunk_bytes);
    return {current().buffer.Reserve(bytes) + filled_, static_cast<size_t>(bytes - filled_)};
  }

  // Says that the first `bytes` of the room are filled.
  absl::Status Advance(int64_t bytes) {
    filled_ += bytes;
    if (!Room().empty()) return absl::OkStatus();
    const std::string_view data(current().buffer.data(), filled_);
    current().written = std::async([this, data, chunk = chunk_] {
      file_.checksums[chunk] = Checksum(data);
      return disk_.Write(chunk * file_.chunk_bytes, data);
    });
    ++chunk_;
    filled_ = 0;
    return current().Wait();
  }

  absl::Status Append(std::string_view bytes) {
    while (!bytes.empty()) {
      const size_t count = bytes.copy(Room().data(), Room().size());
      bytes.remove_prefix(count);
      SHOAL_RETURN_IF_ERROR(Advance(static_cast<int64_t>(count)));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    for (Chunk& each : chunks_) SHOAL_RETURN_IF_ERROR(each.Wait());
    return disk_.Sync();
  }

 private:
  struct Chunk {
    absl::Status Wait() { return written.valid() ? written.get() : absl::OkStatus(); }

    DiskBuffer buffer;
    std::future<absl::Status> written;  // Last, so that its thread is joined first.
  };

  Chunk& current() { return chunks_[chunk_ % chunks_.size()]; }

  const DiskFile& disk_;
  StoredFile& file_;
  int64_t chunk_ = 0;
  int64_t filled_ = 0;
  std::array<Chunk, kChunksInFlight> chunks_;
};

// The format allows no padding between tensors. But if sizes that 16 divides come first, then those
// that 8 does, and so on, each part starts as aligned as its size is.
std::vector<size_t> AlignedOrder(std::span<const TensorPart> parts) {
  std::vector<size_t> order;
  for (int64_t alignment = 16; alignment > 0; alignment /= 2) {
    for (size_t i = 0; i < parts.size(); ++i) {
      const int64_t bytes = parts[i].bytes();
      if (bytes > 0 && std::gcd(bytes, 16) == alignment) order.push_back(i);
    }
  }
  return order;
}

absl::Status WritePart(const TensorPart& part, size_t index, FillRows fill, ChunkWriter& writer) {
  const int64_t cols = part.region.cols;
  const int64_t row_bytes = cols * SizeOf(part.type);
  DiskBuffer split_row;  // One that lies across chunks.
  for (int64_t row = 0; row < part.region.rows;) {
    const std::span<char> room = writer.Room();
    const int64_t fit = std::min(std::ssize(room) / row_bytes, part.region.rows - row);
    char* into = fit > 0 ? room.data() : split_row.Reserve(row_bytes);
    const int64_t rows = std::max<int64_t>(fit, 1);
    SHOAL_RETURN_IF_ERROR(fill(index, row, {into, part.type, rows, cols, cols}));
    SHOAL_RETURN_IF_ERROR(fit > 0 ? writer.Advance(rows * row_bytes)
                                  : writer.Append(std::string_view(into, row_bytes)));
    row += rows;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteTensorFile(const std::filesystem::path& folder, const std::string& name,
                             std::span<const TensorPart> parts, FillRows fill, Manifest& manifest,
                             int64_t chunk_bytes) {
  SHOAL_CHECK(chunk_bytes > 0 && chunk_bytes <= kMaxChunkBytes && chunk_bytes % kChunkGranule == 0);
  if (!IsStoredFileName(name)) return BadInput(Excerpt(name), " is not a plain file name");
  Manifest added;
  for (const TensorPart& part : parts) {
    added.tensors.push_back({part.name, part.type, part.rows, part.cols});
    if (part.bytes() == 0) continue;
    SHOAL_CHECK(IsInside(part.region, part.rows, part.cols));
    added.tensors.back().pieces.push_back({name, part.region});
  }
  const std::vector<size_t> order = AlignedOrder(parts);
  std::vector<HeaderEntry> entries;
  int64_t data_bytes = 0;
  for (const size_t index : order) {
    const TensorPart& part = parts[index];
    entries.push_back({part.name, part.type, part.region.rows, part.region.cols, data_bytes});
    data_bytes += part.bytes();
  }
  const std::filesystem::path path = folder / name;
  const std::string header = FormatHeader(entries);
  if (std::ssize(header) > kMaxHeaderBytes) {
    return absl::OutOfRangeError(Cat("cannot write ", path.native(), ": too many tensors"));
  }
  StoredFile& file =
      added.files.emplace_back(StoredFile{name, std::ssize(header) + data_bytes, chunk_bytes});
  file.checksums.resize(CeilDiv(file.bytes, chunk_bytes));

  SHOAL_ASSIGN_OR_RETURN(const auto disk, DiskFile::Create(path, file.bytes));
  absl::Status status = [&] {
    ChunkWriter writer(*disk, file);
    SHOAL_RETURN_IF_ERROR(writer.Append(header));
    for (const size_t i : order) SHOAL_RETURN_IF_ERROR(WritePart(parts[i], i, fill, writer));
    return writer.Finish();
  }();
  if (status.ok()) {
    MergeFiles(added, manifest);
  } else {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }
  return status;
}

absl::Status AddOtherFile(const std::filesystem::path& folder, const std::string& name,
                          Manifest& manifest) {
  SHOAL_ASSIGN_OR_RETURN(const auto disk, DiskFile::Open(folder / name));
  StoredFile file = {name, disk->bytes(), kDefaultChunkBytes};
  std::string chunk;
  for (int64_t offset = 0; offset < file.bytes; offset += file.chunk_bytes) {
    chunk.resize(std::min(file.chunk_bytes, file.bytes - offset));
    SHOAL_RETURN_IF_ERROR(disk->Read(offset, chunk, /*direct=*/false));
    file.checksums.push_back(Checksum(chunk));
  }
  manifest.files.push_back(std::move(file));
  return absl::OkStatus();
}

absl::Status PublishFolder(const std::filesystem::path& folder, const Manifest& manifest,
                           const std::filesystem::path& target) {
  const std::string text = FormatManifest(manifest);
  // The caller may go on to delete older folders, so this one has to open.
  if (const absl::Status opens = ParseManifest(text).status(); !opens.ok()) {
    return absl::InternalError(
        Cat("the manifest of ", target.native(), " would not open: ", opens.message()));
  }
  SHOAL_RETURN_IF_ERROR(ReplaceFile(folder / kManifestFile, text));
  return Publish(folder, target);
}

}  // namespace shoal
