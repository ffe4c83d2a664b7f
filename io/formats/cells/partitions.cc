#include "io/formats/cells/partitions.h"

#include <arrow/util/uri.h>

#include <filesystem>

#include "io/characters.h"

namespace shoal {
namespace {

// A writer that escapes nothing may have left a % that starts no escape, or no UTF-8.
std::string UnescapeFolder(std::string_view text) {
  std::string unescaped = arrow::util::UriUnescape(text);
  const bool is_text = IsUtf8(unescaped) && unescaped.find('\0') == std::string::npos;
  return is_text ? unescaped : std::string(text);
}

}  // namespace

std::vector<Partition> PartitionsOf(std::string_view path) {
  std::vector<Partition> partitions;
  if (path.find('=') == std::string_view::npos) return partitions;
  for (const auto& folder : std::filesystem::path(path).lexically_normal().parent_path()) {
    const std::string_view name = folder.native();
    const size_t equals = name.find('=');
    if (equals == 0 || equals == std::string_view::npos || !IsUtf8(name)) continue;
    Partition found = {UnescapeFolder(name.substr(0, equals)),
                       UnescapeFolder(name.substr(equals + 1))};
    if (found.value == "__HIVE_DEFAULT_PARTITION__") found.value.clear();
    std::erase_if(partitions, [&](const Partition& outer) { return outer.column == found.column; });
    partitions.push_back(std::move(found));
  }
  return partitions;
}

}  // namespace shoal
