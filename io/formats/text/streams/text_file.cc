#include "io/formats/text/streams/text_file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "io/characters.h"
#include "io/formats/data_file.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

constexpr char kEncodingAdvice[] =
    "set data.encoding (--encoding in shoal init) to the file's encoding, such as windows-1252";

struct Signature {
  std::string_view magic;
  const char* name;
};

constexpr Signature kUnsupportedFiles[] = {
    {"\x89HDF", "an HDF5 file"},
    {"SQLite format 3", "an SQLite database"},
    {kZstdMagic, "compressed twice"},
    {"\xfd\x37zXZ", "compressed with xz"},
    {"\x04\x22\x4d\x18", "compressed with LZ4"},
    {"BZh91AY", "compressed with bzip2"},
    {kGzipMagic, "compressed twice"},
    {"PK\x03\x04", "a ZIP archive, such as .xlsx"},
    {"\xd0\xcf\x11\xe0", "an Excel workbook"},
};

// UTF-32LE is first because its mark begins with that of UTF-16LE.
constexpr Signature kByteOrderMarks[] = {{kUtf8Mark, "UTF-8"},
                                         {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                         {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                         {"\xff\xfe", "UTF-16LE"},
                                         {"\xfe\xff", "UTF-16BE"}};

absl::Status Unsupported(std::string_view what) {
  return BadInput(
      "this is ", what,
      "; save it as Parquet or as delimited text, plain or compressed with gzip or zstd");
}

bool IsAsciiText(const char* text, size_t size) {
  uint8_t bits = 0;
#pragma omp simd reduction(| : bits)
  for (size_t i = 0; i < size; ++i) bits |= static_cast<uint8_t>(text[i]);
  return bits < 0x80;
}

// A 64-bit length, its checksum, and the first field of a tf.train.Example.
bool IsTfRecord(std::string_view start) {
  uint64_t length = 0;
  if (start.size() <= 12 || start[12] != '\n') return false;
  std::memcpy(&length, start.data(), sizeof(length));
  return length > 1 && length < uint64_t{1} << 30;
}

// A zero byte after a first line of text is the fault of one row, whose line the decoder names.
bool IsBinary(std::string_view start) {
  constexpr size_t kShortestLine = 3;
  const std::string_view text = start.substr(0, start.find('\0'));
  const size_t line = text.find_first_of("\r\n");
  return text.size() < start.size() && (line == text.npos || line < kShortestLine || !IsUtf8(text));
}

absl::Status CheckNotAnotherFormat(std::string_view start) {
  if (const std::optional<DataFormat> format = BinaryFormatOf(start)) {
    return BadInput("this is ", NameOfBinaryFile(*format),
                    "; set data.format to auto, and unpack the file if it is compressed");
  }
  for (const Signature& signature : kUnsupportedFiles) {
    if (start.starts_with(signature.magic)) return Unsupported(signature.name);
  }
  if (IsTfRecord(start)) return Unsupported("a TFRecord file");
  return start.find("ustar") == 257 ? Unsupported("a tar archive") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<TextFile>> TextFile::Open(std::unique_ptr<ByteStream> stream,
                                                         const std::string& encoding) {
  std::unique_ptr<TextFile> file(new TextFile(std::move(stream)));
  SHOAL_RETURN_IF_ERROR(file->UseEncoding(encoding.empty() ? "UTF-8" : encoding));
  file->ReadBytes().IgnoreError();  // It comes up again in Read, whose caller can name the line.
  const std::string_view start(file->bytes_.data(), std::min<size_t>(file->bytes_.size(), 4096));
  SHOAL_RETURN_IF_ERROR(CheckNotAnotherFormat(start));
  for (const Signature& mark : kByteOrderMarks) {
    if (!start.starts_with(mark.magic)) continue;
    SHOAL_RETURN_IF_ERROR(file->UseEncoding(mark.name));
    file->mark_bytes_ = std::ssize(mark.magic);
    file->bytes_ = file->bytes_.subspan(mark.magic.size());
    break;
  }
  if (file->is_utf8_ && IsBinary(start)) {
    return BadInput(
        "this is a binary file, with zero bytes; if it has HugeCTR's records, set data.format to "
        "hugectr_raw, and if it is UTF-16 without a byte-order mark, set data.encoding (--encoding "
        "in shoal init) to utf-16le or utf-16be");
  }
  return file;
}

void TextFile::Switch(std::unique_ptr<ByteStream> stream) {
  stream_ = std::move(stream);
  ended_ = false;
  bytes_ = {};
  text_ = {};
}

absl::Status TextFile::UseEncoding(const std::string& name) {
  // After a slash, iconv takes options, such as to drop what it cannot read.
  iconv_t converter =
      name.find('/') == std::string::npos ? iconv_open("UTF-8", name.c_str()) : nullptr;
  if (converter == nullptr || reinterpret_cast<intptr_t>(converter) == -1) {
    return BadInput("data.encoding is ", Excerpt(name), ", which this system does not know; use a ",
                    "name from `iconv --list`, such as windows-1252, latin1 or utf-16le");
  }
  converter_.reset(converter);
  encoding_ = name;
  is_utf8_ = absl::EqualsIgnoreCase(name, "UTF-8") || absl::EqualsIgnoreCase(name, "UTF8");
  return absl::OkStatus();
}

absl::StatusOr<size_t> TextFile::Read(char* to, size_t capacity) {
  if (is_utf8_ && text_.empty() && bytes_.empty()) {
    // ASCII, the usual case, is read in place. A copy and a full check make finding the rows
    // 30% slower.
    SHOAL_ASSIGN_OR_RETURN(const size_t count, stream_->Read(to, std::min(capacity, kBufferBytes)));
    if (count > 0 && IsAsciiText(to, count)) {
      last_ = to[count - 1];
      return count;
    }
    bytes_ = {byte_buffer_, std::copy_n(to, count, byte_buffer_)};
  }
  while (text_.empty()) {
    const bool valid = Decode();
    if (!text_.empty()) break;
    if (!valid) return InvalidText();
    if (ended_ && bytes_.empty()) return 0;
    if (ended_)
      return BadInput("the text is cut off within a character, if it is ", encoding_, "; ",
                      kEncodingAdvice);
    SHOAL_RETURN_IF_ERROR(ReadBytes());
  }
  const size_t count = text_.copy(to, capacity);
  text_.remove_prefix(count);
  last_ = to[count - 1];
  return count;
}

absl::Status TextFile::ReadBytes() {
  const size_t kept = bytes_.size();
  if (kept > 0) std::memmove(byte_buffer_, bytes_.data(), kept);
  bytes_ = {byte_buffer_, kept};
  SHOAL_ASSIGN_OR_RETURN(const size_t added,
                         stream_->Read(byte_buffer_ + kept, kBufferBytes - kept));
  bytes_ = {byte_buffer_, kept + added};
  ended_ = added == 0;
  return absl::OkStatus();
}

bool TextFile::Decode() {
  if (is_utf8_) {
    // UTF-8 only needs a check, and iconv would make finding rows five times as slow. It still
    // gets what follows the last ASCII byte, which may be half a character, and any invalid text.
    text_ = {bytes_.data(), bytes_.size()};
    while (!text_.empty() && !absl::ascii_isascii(text_.back())) text_.remove_suffix(1);
    if (!text_.empty() && IsUtf8(text_)) {
      bytes_ = bytes_.subspan(text_.size());
      return true;
    }
  }
  char* in = bytes_.data();
  char* out = text_buffer_;
  size_t in_left = bytes_.size();
  size_t out_left = kBufferBytes;
  // Given no input, iconv writes a last character that it held back for a possible accent.
  const size_t result =
      bytes_.empty() && !ended_
          ? 0
          : iconv(converter_.get(), bytes_.empty() ? nullptr : &in, &in_left, &out, &out_left);
  bytes_ = bytes_.last(in_left);
  text_ = {text_buffer_, kBufferBytes - out_left};
  return result != static_cast<size_t>(-1) || errno != EILSEQ;
}

absl::Status TextFile::InvalidText() const {
  // Both kinds of compressed data start with one ASCII byte, and then one that is not UTF-8.
  const std::string around = last_ + std::string(bytes_.data(), std::min<size_t>(bytes_.size(), 3));
  if (around.starts_with(kGzipMagic) || around.starts_with(kZstdMagic)) {
    return BadInput("compressed data starts in the middle of the text; give each file by itself");
  }
  return BadInput("byte 0x", absl::Hex(static_cast<uint8_t>(bytes_.front()), absl::kZeroPad2),
                  " is not valid in ", encoding_, "; ", kEncodingAdvice);
}

}  // namespace shoal
