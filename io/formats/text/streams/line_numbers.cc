#include "io/formats/text/streams/line_numbers.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>

#include "absl/strings/cord.h"
#include "io/characters.h"
#include "io/files/input_file.h"

namespace shoal {
namespace {

constexpr char kLinePayload[] = "shoal/line-after-byte";

struct LateLine {
  int64_t origin;
  int64_t line;
  size_t path_bytes;
  size_t prefix_bytes;  // The start of the message that names the path and the line.
};

std::optional<int64_t> CountLinesBefore(const std::string& path, int64_t end,
                                        std::chrono::steady_clock::time_point deadline) {
  const absl::StatusOr<std::shared_ptr<InputFile>> file = InputFile::Open(path);
  if (!file.ok()) return std::nullopt;
  int64_t lines = 0;
  bool after_return = false;
  std::string piece;
  for (int64_t offset = 0; offset < end; offset += std::ssize(piece)) {
    piece.resize(std::min((*file)->good_read_bytes(), end - offset));
    if (std::chrono::steady_clock::now() > deadline || !(*file)->Read(offset, piece).ok()) {
      return std::nullopt;
    }
    lines += CountLineBreaks(piece) - (after_return && piece.front() == '\n' ? 1 : 0);
    after_return = piece.back() == '\r';
  }
  return lines;
}

}  // namespace

absl::Status CountedFrom(int64_t origin, const std::string& path, int64_t line,
                         const absl::Status& status) {
  if (origin == 0 || status.ok()) return status;
  const std::string_view message(status.message().data(), status.message().size());
  const std::string named = Cat(path, ", line ", line);
  if (!message.starts_with(named)) return status;
  const std::string prefix = Cat(named, " after byte ", origin);
  absl::Status counted(status.code(), Cat(prefix, message.substr(named.size())));
  const LateLine late = {origin, line, path.size(), prefix.size()};
  counted.SetPayload(kLinePayload, absl::Cord(absl::string_view(
                                       reinterpret_cast<const char*>(&late), sizeof(late))));
  return counted;
}

absl::Status WithFileLine(const absl::Status& status,
                          std::chrono::steady_clock::time_point deadline) {
  const auto payload = status.GetPayload(kLinePayload);
  if (!payload) return status;
  LateLine late = {};
  std::memcpy(&late, std::string(*payload).data(), sizeof(late));
  const std::string path(status.message().substr(0, late.path_bytes));
  const std::optional<int64_t> before = CountLinesBefore(path, late.origin, deadline);
  if (!before) return status;
  return {status.code(),
          Cat(path, ", line ", *before + late.line, status.message().substr(late.prefix_bytes))};
}

}  // namespace shoal
