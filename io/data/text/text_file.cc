#include "io/data/text/text_file.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

namespace shoal {
namespace {

using namespace std::string_view_literals;

constexpr size_t kSniffBytes = 4096;
constexpr size_t kBufferBytes = 1 << 16;

struct Signature {
  std::string_view magic;
  const char* name;
};

constexpr Signature kUnsupportedFiles[] = {
    {"PAR1\x15", "a Parquet file"},
    {"PAR1\0"sv, "a Parquet file"},
    {"ARROW1\0"sv, "an Arrow file"},
    {"\x93NUMPY", "a NumPy array"},
    {"\x89HDF", "an HDF5 file"},
    {"SQLite format 3", "an SQLite database"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd"},
    {"\xfd\x37zXZ", "compressed with xz"},
    {"\x04\x22\x4d\x18", "compressed with LZ4"},
    {"BZh91AY", "compressed with bzip2"},
    {"\x1f\x8b", "compressed with gzip twice"},
    {"PK\x03\x04", "a ZIP archive, such as .xlsx or .npz"},
    {"\xd0\xcf\x11\xe0", "an Excel workbook"},
};

// UTF-32LE is first because its mark begins with that of UTF-16LE.
constexpr Signature kWideMarks[] = {{"\xff\xfe\0\0"sv, "UTF-32LE"},
                                    {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                    {"\xff\xfe", "UTF-16LE"},
                                    {"\xfe\xff", "UTF-16BE"}};
constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

absl::Status Unsupported(std::string_view what) {
  return BadInput("this is ", what, "; only delimited text is read, plain or compressed with gzip");
}

const char* WideEncoding(std::string_view start) {
  for (const Signature& mark : kWideMarks) {
    if (start.starts_with(mark.magic)) return mark.name;
  }
  // Without a mark, UTF-16 shows as ASCII characters that alternate with zeros.
  if (start.size() < 4) return nullptr;
  if (start[0] != 0 && start[1] == 0 && start[2] != 0 && start[3] == 0) return "UTF-16LE";
  if (start[0] == 0 && start[1] != 0 && start[2] == 0 && start[3] != 0) return "UTF-16BE";
  return nullptr;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TextFile>> TextFile::Open(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    return BadInput(error ? error.message()
                          : "not a regular file; every rank reads the data anew in every epoch");
  }
  gzFile handle = gzopen(path.c_str(), "rbe");  // Passes other files through as they are.
  if (handle == nullptr) return BadInput(std::generic_category().message(errno));
  gzbuffer(handle, kBufferBytes / 2);  // zlib skips its own buffer for reads of twice its size.
  std::unique_ptr<TextFile> file(new TextFile(handle));
  SHOAL_RETURN_IF_ERROR(file->DetectEncoding());
  return file;
}

TextFile::~TextFile() {
  if (converter_ != nullptr) iconv_close(converter_);
  gzclose(file_);
}

absl::Status TextFile::DetectEncoding() {
  ready_.resize(kSniffBytes);
  // A failure here comes up again in Read, where the caller can name the line.
  ready_.resize(ReadBytes(ready_.data(), ready_.size()).value_or(0));
  for (const Signature& signature : kUnsupportedFiles) {
    if (ready_.starts_with(signature.magic)) return Unsupported(signature.name);
  }
  if (const char* encoding = WideEncoding(ready_)) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<intptr_t>(converter) == -1) {
      return BadInput("this system cannot convert ", encoding, "; save the file as UTF-8");
    }
    converter_ = converter;
    unconverted_ = std::exchange(ready_, "");
    SHOAL_RETURN_IF_ERROR(ReadMoreWideText());
  }
  if (ready_.find('\0') != std::string::npos) return Unsupported("a binary file, with zero bytes");
  if (ready_.starts_with(kUtf8Mark)) ready_.erase(0, kUtf8Mark.size());
  return absl::OkStatus();
}

absl::StatusOr<size_t> TextFile::Read(char* to, size_t capacity) {
  if (ready_.empty()) {
    if (converter_ == nullptr) return ReadBytes(to, capacity);
    SHOAL_RETURN_IF_ERROR(ReadMoreWideText());
  }
  const size_t count = ready_.copy(to, capacity);
  ready_.erase(0, count);
  return count;
}

absl::StatusOr<size_t> TextFile::ReadBytes(char* to, size_t capacity) {
  const int count = gzread(file_, to, static_cast<unsigned>(capacity));
  if (count > 0) return count;
  int code = Z_OK;
  gzerror(file_, &code);
  if (code == Z_OK) return 0;
  if (code == Z_BUF_ERROR) return BadInput("the gzip data is cut off; copy the file again");
  if (code == Z_DATA_ERROR) return BadInput("the gzip data is damaged; copy the file again");
  return absl::DataLossError(Cat("cannot read: ", std::generic_category().message(errno)));
}

absl::Status TextFile::ReadMoreWideText() {
  while (ready_.empty()) {
    const size_t kept = unconverted_.size();
    unconverted_.resize(kept + kBufferBytes);
    SHOAL_ASSIGN_OR_RETURN(const size_t added, ReadBytes(&unconverted_[kept], kBufferBytes));
    unconverted_.resize(kept + added);
    if (unconverted_.empty()) break;

    ready_.resize(2 * unconverted_.size());
    char* in = unconverted_.data();
    char* out = ready_.data();
    size_t in_left = unconverted_.size();
    size_t out_left = ready_.size();
    iconv(converter_, &in, &in_left, &out, &out_left);
    ready_.resize(ready_.size() - out_left);
    unconverted_.erase(0, unconverted_.size() - in_left);

    // Up to three bytes may be the start of a character whose rest is not read yet.
    if (ready_.empty() && (added == 0 || in_left > 3)) {
      return BadInput("the UTF-16 or UTF-32 text is damaged or cut off");
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
