#include "io/store/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "io/characters.h"
#include "io/store/limits.h"
#include "io/store/stored_text.h"
#include "kernels/runtime/dtype.h"

namespace shoal {
namespace {

int64_t BytesOf(const HeaderEntry& entry) { return entry.rows * entry.cols * SizeOf(entry.type); }

}  // namespace

const char* StoredTypeName(DType type) {
  constexpr const char* kNames[] = {"F32", "BF16", "F16", "U8", "U8", "U8", "U32", "U64"};
  return kNames[static_cast<int>(type)];
}

DType ReadStoredType(const JsonReader& name) {
  for (const DType type :
       {DType::kFp32, DType::kBf16, DType::kFp16, DType::kByte, DType::kUint32, DType::kUint64}) {
    if (name.String() == StoredTypeName(type)) return type;
  }
  name.Fail(Cat("must be F32, BF16, F16, U8, U32 or U64, not ", Excerpt(name.String())));
  return DType::kFp32;
}

std::pair<int64_t, int64_t> ReadStoredShape(const JsonReader& shape, DType type) {
  const auto [rows, cols] = shape.Pair();
  if (cols <= kMaxStoredColumns && (cols == 0 || rows <= kMaxJsonInteger / SizeOf(type) / cols)) {
    return {rows, cols};
  }
  shape.Fail(Cat("is too large: ", rows, " x ", cols));
  return {};
}

std::string FormatHeader(std::span<const HeaderEntry> entries) {
  nlohmann::ordered_json tensors = nlohmann::ordered_json::object();
  for (const HeaderEntry& entry : entries) {
    tensors[EscapeBytes(entry.name)] = {
        {"dtype", StoredTypeName(entry.type)},
        {"shape", {entry.rows, entry.cols}},
        {"data_offsets", {entry.offset, entry.offset + BytesOf(entry)}}};
  }
  std::string header = std::string(kHeaderLengthBytes, '\0') + tensors.dump();
  header.resize(RoundUp(std::ssize(header), 64), ' ');
  const uint64_t length = header.size() - kHeaderLengthBytes;
  std::memcpy(header.data(), &length, sizeof length);
  return header;
}

absl::StatusOr<int64_t> ParseHeaderLength(std::string_view start, int64_t file_bytes) {
  if (std::ssize(start) < kHeaderLengthBytes) return BadInput("it is too short to have a header");
  uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  const uint64_t most = std::min(kMaxHeaderBytes, file_bytes - kHeaderLengthBytes);
  if (length > most) return BadInput("it claims ", length, " bytes, and can have at most ", most);
  return static_cast<int64_t>(length);
}

absl::StatusOr<std::vector<HeaderEntry>> ParseHeader(std::string_view json, int64_t file_bytes) {
  if (!json.starts_with('{')) return BadInput("it does not start with '{'");
  const int64_t data_start = kHeaderLengthBytes + std::ssize(json);
  SHOAL_ASSIGN_OR_RETURN(const nlohmann::json header, ParseJson(json));
  absl::Status status;
  std::vector<HeaderEntry> entries;
  JsonReader(header, status).ForEachMember([&](std::string_view key, const JsonReader& value) {
    if (key == kMetadataKey) return;
    HeaderEntry entry = {.name = UnescapeBytes(key), .type = ReadStoredType(value["dtype"])};
    std::tie(entry.rows, entry.cols) = ReadStoredShape(value["shape"], entry.type);
    const auto [begin, end] = value["data_offsets"].Pair();
    if (end - begin != BytesOf(entry)) {
      value.Fail(Cat("spans ", end - begin, " bytes, and its shape needs ", BytesOf(entry)));
    }
    if ((data_start + begin) % SizeOf(entry.type) != 0) value.Fail("is not aligned to its type");
    entry.offset = begin;
    entries.push_back(std::move(entry));
  });
  SHOAL_RETURN_IF_ERROR(status);

  std::sort(entries.begin(), entries.end(), [](const HeaderEntry& a, const HeaderEntry& b) {
    return std::pair(a.offset, BytesOf(a)) < std::pair(b.offset, BytesOf(b));
  });
  int64_t end = 0;
  for (const HeaderEntry& entry : entries) {
    if (entry.offset != end) {
      return BadInput("tensor ", Excerpt(entry.name),
                      entry.offset < end ? " overlaps another" : " comes after a gap");
    }
    end += BytesOf(entry);
  }
  if (data_start + end != file_bytes) {
    return BadInput("its tensors take ", end, " bytes, and ", file_bytes - data_start,
                    " follow it");
  }
  return entries;
}

}  // namespace shoal
