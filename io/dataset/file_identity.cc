#include "io/dataset/file_identity.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "io/dataset/each_file.h"
#include "io/dataset/read_ranges.h"
#include "io/files/checksum.h"
#include "io/files/input_file.h"
#include "io/frames/frame_address.h"
#include "io/frames/frame_file.h"

namespace shoal {
namespace {

constexpr int64_t kEndBytes = 1 << 16;
constexpr int64_t kHashedPieceBytes = 1 << 20;

InputStat StatOf(const DataFile& file) { return {file.bytes, file.modified_us}; }

absl::StatusOr<bool> HasRanges(const DataFile& file, std::span<const SummedRange> ranges,
                               OnPiece on_progress) {
  if (ranges.empty()) return true;
  SHOAL_ASSIGN_OR_RETURN(const auto input, InputFile::Open(file.path));
  std::string piece;
  for (const SummedRange& range : ranges) {
    if (range.end > input->bytes()) return false;
    uint32_t crc = 0;
    for (int64_t at = range.begin; at < range.end; at += std::ssize(piece)) {
      piece.resize(std::min(input->good_read_bytes(), range.end - at));
      SHOAL_RETURN_IF_ERROR(input->Read(at, piece));
      crc = ExtendCrc(crc, piece);
      on_progress();
    }
    if (crc != range.crc) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<DataFile> IdentifyFile(const std::string& path) {
  if (IsFrame(path)) {
    SHOAL_ASSIGN_OR_RETURN(const InputStat stat, StatInputFile(path));
    SHOAL_ASSIGN_OR_RETURN(const uint64_t ends_hash, HashFrameEnds(path));
    return DataFile{.path = path, .bytes = stat.bytes, .ends_hash = ends_hash};
  }
  // The file gets its time before it is read, so that a change from here on shows in that.
  SHOAL_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  const int64_t size = std::min(file->bytes(), kEndBytes);
  std::string ends(2 * size, '\0');
  SHOAL_RETURN_IF_ERROR(file->Read(0, std::span(ends).first(size)));
  SHOAL_RETURN_IF_ERROR(file->Read(file->bytes() - size, std::span(ends).last(size)));
  return DataFile{.path = path,
                  .bytes = file->bytes(),
                  .ends_hash = Checksum(ends),
                  .modified_us = file->modified_us()};
}

absl::StatusOr<std::vector<DataFile>> IdentifyFiles(const std::vector<std::string>& paths,
                                                    OnPiece on_progress) {
  std::vector<DataFile> files;
  const auto add = [&](size_t /*place*/, absl::StatusOr<DataFile> file) {
    SHOAL_ASSIGN_OR_RETURN(files.emplace_back(), std::move(file));
    on_progress();
    return absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(LookAtEachFile(paths, IdentifyFile, add));
  return files;
}

absl::Status HashUpTo(int64_t bytes, DataFile& file, OnPiece on_progress) {
  bytes = std::min(bytes, file.bytes);
  if (file.hashed_bytes >= bytes) return absl::OkStatus();
  if (IsFrame(file.path)) {
    SHOAL_ASSIGN_OR_RETURN(file.hash, HashWholeFrame(file.path, on_progress));
    file.hashed_bytes = file.bytes;
    return absl::OkStatus();
  }
  SHOAL_ASSIGN_OR_RETURN(const auto input, InputFile::Open(file.path));
  int64_t hashed = file.hashed_bytes;
  uint64_t hash = file.hash;
  for (std::string piece; hashed < bytes; hashed += std::ssize(piece)) {
    piece.resize(std::min(kHashedPieceBytes, file.bytes - hashed));
    SHOAL_RETURN_IF_ERROR(input->Read(hashed, piece));
    hash = Checksum(piece, /*seed=*/hash);
    on_progress();
  }
  if (const auto now = StatInputFile(file.path); !now.ok() || *now != StatOf(file))
    return absl::OkStatus();
  file.hashed_bytes = hashed;
  file.hash = hash;
  return absl::OkStatus();
}

absl::StatusOr<bool> HasSameBytes(const DataFile& known, DataFile& now, OnPiece on_progress) {
  if (now.bytes != known.bytes || now.ends_hash != known.ends_hash) return false;
  // Two files out of one archive may well have one time.
  const bool renamed =
      std::filesystem::path(now.path).filename() != std::filesystem::path(known.path).filename();
  if (now.modified_us != known.modified_us || renamed) {
    if (now.hashed_bytes > known.hashed_bytes) {
      now.hashed_bytes = 0;
      now.hash = 0;
    }
    SHOAL_RETURN_IF_ERROR(HashUpTo(known.hashed_bytes, now, on_progress));
    if (now.hashed_bytes != known.hashed_bytes || now.hash != known.hash) return false;
    SHOAL_ASSIGN_OR_RETURN(const bool has_ranges, HasRanges(now, known.ranges, on_progress));
    if (!has_ranges) return false;
  }
  now.hashed_bytes = known.hashed_bytes;
  now.hash = known.hash;
  now.ranges = known.ranges;
  now.rows = known.rows;
  return true;
}

absl::StatusOr<bool> HaveSameBytes(std::span<const DataFile> known, std::span<DataFile> now,
                                   OnPiece on_progress) {
  if (known.size() != now.size()) return false;
  for (size_t i = 0; i < now.size(); ++i) {
    SHOAL_ASSIGN_OR_RETURN(const bool same, HasSameBytes(known[i], now[i], on_progress));
    if (!same) return false;
  }
  return true;
}

std::string DescribeChange(const DataFile& known, const DataFile& now) {
  if (now.bytes == known.bytes) return Cat(now.path, " has changed (at the same size)");
  const char* unit = IsFrame(now.path) ? " rows" : " bytes";
  return Cat(now.path, " has changed (", now.bytes, unit, ", and had ", known.bytes, ")");
}

bool UpdateStamp(DataFile& file) {
  const InputStat before = StatOf(file);
  const InputStat now = StatInputFile(file.path).value_or(before);
  file.bytes = now.bytes;
  file.modified_us = now.modified_us;
  return now != before;
}

absl::Status CheckUnchanged(DataFile& file, OnPiece on_progress) {
  if (StatInputFile(file.path).value_or(StatOf(file)) == StatOf(file)) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(DataFile now, IdentifyFile(file.path));
  SHOAL_ASSIGN_OR_RETURN(const bool same, HasSameBytes(file, now, on_progress));
  if (!same) return BadInput(DescribeChange(file, now), " while the run was using it");
  file = std::move(now);
  return absl::OkStatus();
}

}  // namespace shoal
