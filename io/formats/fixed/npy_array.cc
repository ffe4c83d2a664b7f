#include "io/formats/fixed/npy_array.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "io/characters.h"
#include "io/files/input_file.h"
#include "io/formats/limits.h"

namespace shoal {
namespace {

// NumPy itself reads no more than 10,000.
constexpr int64_t kMostNpyHeaderBytes = 1 << 16;

absl::Status DamagedNpyHeader() { return BadInput("the NumPy header is damaged"); }

// The header is a Python dictionary. Returns what follows a key's colon.
std::string_view AfterKey(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', std::min(header.find(key), header.size()));
  return colon == std::string_view::npos ? "" : TrimSpaces(header.substr(colon + 1));
}

absl::StatusOr<FixedType> ParseNpyType(std::string_view text, bool takes_float16) {
  if (text.starts_with('[')) return BadInput("the array has named fields; save a plain matrix");
  const size_t end = text.empty() ? std::string_view::npos : text.find(text.front(), 1);
  if (end == std::string_view::npos) return DamagedNpyHeader();
  const std::string_view name = text.substr(1, end - 1);
  if (name.size() == 3 && std::string_view("<>|=").find(name[0]) != std::string_view::npos) {
    FixedType type = {.bytes = name[2] - '0', .big_endian = name[0] == '>'};
    const bool wide = type.bytes == 4 || type.bytes == 8;
    if (name[1] == 'f' && (wide || (takes_float16 && type.bytes == 2))) {
      type.kind = type.bytes == 8 ? ValueKind::kFloat64 : ValueKind::kFloat32;
      return type;
    }
    if ((name[1] == 'i' || name[1] == 'u' || name[1] == 'b') &&
        (wide || type.bytes == 1 || type.bytes == 2)) {
      type.kind = name[1] == 'i' ? ValueKind::kSigned : ValueKind::kUnsigned;
      return type;
    }
  }
  return BadInput("the array's type is ", Excerpt(name),
                  "; save it as integers, float32 or float64");
}

absl::StatusOr<std::vector<int64_t>> ParseNpyShape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) return DamagedNpyHeader();
  std::vector<int64_t> shape;
  // Python 2 wrote an L after each number.
  for (const absl::string_view size :
       absl::StrSplit(ToAbsl(text.substr(1, end - 1)), absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back()) || shape.back() < 0)
      return DamagedNpyHeader();
  }
  if (shape.size() == 1) shape.push_back(1);
  if (shape.size() != 2) {
    return BadInput("the array has ", shape.size(), " dimensions, and needs a row for each record");
  }
  if (shape[1] > kMaxBagLength) {
    return BadInput("the array has more than the limit of ", kMaxBagLength, " columns");
  }
  return shape;
}

// Reads the header of the array that takes `bytes` from `offset`.
absl::StatusOr<NpyArray> ReadNpyHeader(const InputFile& file, const std::string& path,
                                       int64_t offset, int64_t bytes, bool takes_float16 = false) {
  std::string start(std::min(bytes, kMostNpyHeaderBytes), '\0');
  SHOAL_RETURN_IF_ERROR(file.Read(offset, start));
  if (start.size() < 12 || !start.starts_with("\x93NUMPY")) {
    return BadInput("this is not a NumPy array");
  }
  if (start[6] < 1 || start[6] > 3) {
    return BadInput("the array is in version ", static_cast<int>(static_cast<uint8_t>(start[6])),
                    " of NumPy's format; 1 to 3 are known");
  }
  const size_t text_begin = start[6] == 1 ? 10 : 12;
  uint32_t text_bytes = 0;
  std::memcpy(&text_bytes, &start[8], text_begin - 8);
  if (text_bytes > start.size() - text_begin) return DamagedNpyHeader();
  const std::string_view header = std::string_view(start).substr(text_begin, text_bytes);

  SHOAL_ASSIGN_OR_RETURN(const FixedType type,
                         ParseNpyType(AfterKey(header, "descr"), takes_float16));
  SHOAL_ASSIGN_OR_RETURN(const auto shape, ParseNpyShape(AfterKey(header, "shape")));
  const std::string_view order = AfterKey(header, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) return DamagedNpyHeader();

  const auto data_begin = static_cast<int64_t>(text_begin + text_bytes);
  const int64_t row_bytes = shape[1] * type.bytes;
  const int64_t data_bytes = bytes - data_begin;
  if (row_bytes > 0 && data_bytes / row_bytes < shape[0]) {
    return BadInput("the file is cut off: its header promises ", shape[0],
                    " rows, and it has room for ", data_bytes / row_bytes);
  }
  if (data_bytes != shape[0] * row_bytes) {
    return BadInput("more data follows the ", shape[0],
                    " rows that the header promises; save one array to a file");
  }
  return NpyArray{
      {path, offset + data_begin, shape[1], type.bytes, order.starts_with("True")}, type, shape[0]};
}

template <typename T>
T ReadZipField(std::string_view bytes, size_t at) {
  T value = 0;
  std::memcpy(&value, &bytes[at], sizeof(value));
  return value;
}

// Reads the CRC of the ZIP member whose data takes `bytes` from `offset`. libarchive compares a CRC
// only while it streams a whole member on one thread, and does not tell it.
absl::StatusOr<uint32_t> ReadMemberCrc(const InputFile& file, int64_t offset, int64_t bytes) {
  constexpr std::string_view kLocalHeader = "PK\x03\x04";
  constexpr std::string_view kDescriptor = "PK\x07\x08";
  constexpr size_t kFlagsAt = 6, kCrcAt = 14, kNameBytesAt = 26, kExtraBytesAt = 28, kNameAt = 30;
  constexpr uint16_t kCrcFollowsData = 1 << 3;  // An archive that was written to a pipe sets it.

  std::string before(std::min<int64_t>(offset, kNameAt + 2 * UINT16_MAX), '\0');
  SHOAL_RETURN_IF_ERROR(file.Read(offset - std::ssize(before), before));
  for (size_t at = before.size();
       at > 0 && (at = before.rfind(kLocalHeader, at - 1)) != before.npos;) {
    const std::string_view header = std::string_view(before).substr(at);
    if (header.size() < kNameAt ||
        header.size() != kNameAt + ReadZipField<uint16_t>(header, kNameBytesAt) +
                             ReadZipField<uint16_t>(header, kExtraBytesAt)) {
      continue;
    }
    if ((ReadZipField<uint16_t>(header, kFlagsAt) & kCrcFollowsData) == 0) {
      return ReadZipField<uint32_t>(header, kCrcAt);
    }
    std::string after(kDescriptor.size() + sizeof(uint32_t), '\0');
    SHOAL_RETURN_IF_ERROR(file.Read(offset + bytes, after));
    return ReadZipField<uint32_t>(after, after.starts_with(kDescriptor) ? kDescriptor.size() : 0);
  }
  return BadInput("the member's header is damaged");
}

// Gives libarchive the bytes of a file.
struct ZipSource {
  static la_ssize_t Read(archive* /*zip*/, void* source, const void** bytes) {
    auto& [file, position, buffer, failure] = *static_cast<ZipSource*>(source);
    buffer.resize(std::clamp<int64_t>(file.bytes() - position, 0, 1 << 16));
    failure.Update(file.Read(position, buffer));
    position += std::ssize(buffer);
    *bytes = buffer.data();
    return failure.ok() ? std::ssize(buffer) : ARCHIVE_FATAL;
  }

  static la_int64_t Seek(archive* /*zip*/, void* source, la_int64_t offset, int whence) {
    auto& self = *static_cast<ZipSource*>(source);
    const int64_t from = whence == SEEK_SET   ? 0
                         : whence == SEEK_CUR ? self.position
                                              : self.file.bytes();
    if (offset < -from || offset > self.file.bytes() - from) return ARCHIVE_FATAL;
    return self.position = from + offset;
  }

  const InputFile& file;
  int64_t position = 0;
  std::string buffer;
  absl::Status failure;
};

}  // namespace

absl::StatusOr<NpyArray> OpenNpy(const std::string& path, bool takes_float16) {
  SHOAL_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  absl::StatusOr<NpyArray> array = ReadNpyHeader(*file, path, 0, file->bytes(), takes_float16);
  return array.ok() ? array : WithContext(array.status(), path);
}

absl::StatusOr<std::map<std::string, NpyArray>> OpenNpz(const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  ZipSource source = {*file};
  const auto damaged = [&] {
    source.failure.Update(BadInput(path, ": the file is cut off, damaged or not a .npz archive"));
    return source.failure;
  };
  // Not minizip, whose Debian 12 build misreads ZIP64 sizes.
  const std::unique_ptr<archive, int (*)(archive*)> zip(archive_read_new(), archive_read_free);
  if (zip == nullptr) return ReaderOutOfMemory();
  archive_read_support_format_zip_seekable(zip.get());
  archive_read_set_seek_callback(zip.get(), ZipSource::Seek);
  if (archive_read_open(zip.get(), &source, nullptr, ZipSource::Read, nullptr) != ARCHIVE_OK)
    return damaged();

  std::map<std::string, NpyArray> arrays;
  while (true) {
    archive_entry* entry = nullptr;
    const int code = archive_read_next_header(zip.get(), &entry);
    if (code == ARCHIVE_EOF) return arrays;
    const char* name = code == ARCHIVE_OK ? archive_entry_pathname(entry) : nullptr;
    if (name == nullptr || std::ssize(arrays) == kMaxColumns) return damaged();
    if (!std::string_view(archive_format_name(zip.get())).ends_with("(uncompressed)")) {
      return BadInput(path, ": the archive is compressed; write it with numpy.savez");
    }
    const int64_t offset = archive_filter_bytes(zip.get(), 0);  // Just past the member's header.
    const int64_t bytes = archive_entry_size(entry);
    if (bytes < 0 || offset > file->bytes() || bytes > file->bytes() - offset) return damaged();

    const std::string member = Excerpt(name);
    absl::StatusOr<NpyArray> array = ReadNpyHeader(*file, path, offset, bytes);
    if (!array.ok()) return WithContext(array.status(), Cat(path, ", ", member));
    const absl::StatusOr<uint32_t> crc = ReadMemberCrc(*file, offset, bytes);
    if (!crc.ok()) return WithContext(crc.status(), Cat(path, ", ", member));
    array->array.checksum = {path, member, offset, bytes, *crc};
    if (!arrays.emplace(name, *array).second) return damaged();
  }
}

}  // namespace shoal
