#include "io/store/chunk_reader.h"

#include <algorithm>
#include <deque>
#include <future>

#include "io/files/checksum.h"

namespace shoal {
namespace {

// Open files can be read even after a run has deleted them. The rest are opened for each chunk.
constexpr size_t kMostOpenFiles = 64;
// A smaller read takes less time than starting a thread.
constexpr int64_t kLeastThreadBytes = 128 << 10;

}  // namespace

// The part of one range that lies in one chunk.
struct ChunkReader::Fetch {
  size_t range = 0;
  size_t file = 0;
  int64_t chunk = 0;
  int64_t offset = 0;  // Where `read` starts in the file.
  std::span<char> read;
  std::span<char> wanted;  // Within `read`.
  bool check = false;
  bool direct = false;
  std::shared_ptr<DiskBuffer> buffer;
  std::future<absl::Status> done;  // Last, so that its thread is joined first.
};

absl::StatusOr<std::unique_ptr<ChunkReader>> ChunkReader::Open(const std::filesystem::path& folder,
                                                               std::span<const StoredFile> files) {
  std::unique_ptr<ChunkReader> reader(new ChunkReader(folder, files));
  for (size_t i = 0; i < files.size(); ++i) {
    SHOAL_ASSIGN_OR_RETURN(auto disk, reader->OpenFile(i));
    if (i < kMostOpenFiles) reader->kept_open_.push_back(std::move(disk));
    reader->checked_.emplace_back(files[i].checksums.size());
  }
  return reader;
}

absl::StatusOr<std::shared_ptr<DiskFile>> ChunkReader::OpenFile(size_t file) const {
  if (file < kept_open_.size()) return kept_open_[file];
  SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<DiskFile> disk, DiskFile::Open(PathOf(file)));
  if (disk->bytes() != files_[file].bytes) {
    return BadInput(PathOf(file), ": it has ", disk->bytes(), " bytes, and the manifest says ",
                    files_[file].bytes, "; it is damaged or was not copied whole");
  }
  return disk;
}

absl::Status ChunkReader::Run(const Fetch& fetch) const {
  SHOAL_ASSIGN_OR_RETURN(const auto disk, OpenFile(fetch.file));
  SHOAL_RETURN_IF_ERROR(disk->Read(fetch.offset, fetch.read, fetch.direct));
  if (fetch.check && Checksum({fetch.read.data(), fetch.read.size()}) !=
                         files_[fetch.file].checksums[fetch.chunk]) {
    return BadInput(PathOf(fetch.file), ": it is damaged: bytes ", fetch.offset, " to ",
                    fetch.offset + std::ssize(fetch.read) - 1, " do not match their checksum");
  }
  return absl::OkStatus();
}

absl::Status ChunkReader::Read(std::span<const ByteRange> ranges, Consume consume) {
  std::deque<Fetch> fetches;
  const auto consume_oldest = [&] {
    Fetch& fetch = fetches.front();
    SHOAL_RETURN_IF_ERROR(fetch.done.get());
    checked_[fetch.file][fetch.chunk] = true;
    SHOAL_RETURN_IF_ERROR(consume(fetch.range, fetch.wanted));
    fetches.pop_front();
    return absl::OkStatus();
  };

  for (size_t i = 0; i < ranges.size(); ++i) {
    const ByteRange& range = ranges[i];
    const StoredFile& file = files_[range.file];
    for (int64_t at = range.begin; at < range.end;) {
      if (fetches.size() == kChunksInFlight) SHOAL_RETURN_IF_ERROR(consume_oldest());
      Fetch& fetch = fetches.emplace_back(Fetch{i, range.file, at / file.chunk_bytes});
      const int64_t start = fetch.chunk * file.chunk_bytes;
      const int64_t bytes = std::min(file.chunk_bytes, file.bytes - start);
      fetch.buffer = buffers_.Take();
      const std::span<char> chunk(fetch.buffer->Reserve(bytes), bytes);
      fetch.wanted = chunk.subspan(at - start, std::min(range.end, start + bytes) - at);
      // A chunk that tensors share is checked once, and waits in the page cache for the others.
      const bool whole = fetch.wanted.size() == chunk.size();
      fetch.check = whole || !checked_[range.file][fetch.chunk];
      fetch.direct = whole && !range.shared && range.end - range.begin >= kLeastDirectBytes;
      fetch.read = fetch.check ? chunk : fetch.wanted;
      fetch.offset = fetch.check ? start : at;
      const auto run = [this, &fetch] { return Run(fetch); };
      fetch.done = std::ssize(fetch.read) < kLeastThreadBytes
                       ? std::async(std::launch::deferred, run)
                       : std::async(run);
      at += std::ssize(fetch.wanted);
    }
  }
  while (!fetches.empty()) SHOAL_RETURN_IF_ERROR(consume_oldest());
  return absl::OkStatus();
}

}  // namespace shoal
