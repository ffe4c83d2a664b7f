#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_replace.h"
#include "engine/config/sections.h"
#include "io/files/address.h"
#include "io/files/input_file.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

struct AnchoredPath {
  fs::path folder;
  fs::path written;
};

AnchoredPath Anchor(const YamlValue& value) {
  const std::string text = value.Text();
  if (text.starts_with('/')) return {"/", text};
  const char* home = std::getenv("HOME");
  if (text.starts_with("~/") && home != nullptr && home[0] == '/') {
    return {home, fs::path(text.substr(1)).relative_path()};
  }
  // This folds only leading dots: a later ".." may follow a symbolic link or a wildcard.
  AnchoredPath path{.folder = value.source().folder};
  for (const fs::path& part : fs::path(text)) {
    if (path.written.empty() && part == "..") {
      path.folder = path.folder.parent_path();
    } else if (part != ".") {
      path.written /= part;
    }
  }
  return path;
}

}  // namespace

std::string ReadPath(const YamlValue& value) {
  value.Check(CheckLocalPath(value.Text()));
  const AnchoredPath path = Anchor(value);
  return path.folder / path.written;
}

std::string ReadPathPattern(const YamlValue& value) {
  value.Check(CheckDataAddress(value.Text()));
  if (IsRemote(value.Text())) return value.Text();
  const AnchoredPath path = Anchor(value);
  // The data reader takes a path that exists literally, and any other as a glob(3) pattern.
  std::error_code ignored;
  if (fs::exists(path.folder / path.written, ignored)) return path.folder / path.written;
  const fs::path escaped = absl::StrReplaceAll(
      path.folder.string(), {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  return escaped / path.written;
}

}  // namespace shoal
