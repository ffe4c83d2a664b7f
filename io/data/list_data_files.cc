#include <glob.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "io/data/batch_reader.h"
#include "io/data/fixed/torchrec_day.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

// Such as .DS_Store, or the _SUCCESS that Spark leaves.
bool IsSideFile(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name.starts_with('_');
}

bool HasExtension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, absl::AsciiStrToLower(path.extension().string())) > 0;
}

// What tools and people leave in a folder of data. Text may be called anything, but beside binary
// data a .txt file is a list or a note.
void DropNotes(std::vector<fs::path>& entries) {
  const bool binary = std::ranges::any_of(entries, [](const fs::path& path) {
    return HasExtension(path, {".parquet", ".npy", ".npz", ".shoal", ".bin"});
  });
  std::erase_if(entries, [&](const fs::path& path) {
    std::error_code ignored;
    const std::string stem = absl::AsciiStrToLower(path.stem().string());
    const bool is_note = stem == "readme" || stem == "license" ||
                         HasExtension(path, {".json", ".yaml", ".yml", ".md", ".pbtxt", ".crc",
                                             ".md5", ".sha256"}) ||
                         (binary && HasExtension(path, {".txt", ".log", ".keyset"}));
    return is_note && !fs::is_directory(path, ignored);
  });
}

// day_2 comes before day_10, in every locale.
void SortNaturally(std::vector<fs::path>& paths) {
  std::sort(paths.begin(), paths.end(), [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

absl::Status AddFileOrFolder(const fs::path& path, std::vector<std::string>& files) {
  std::error_code error;
  if (!fs::is_directory(path, error) && !error) {
    files.push_back(path);
    return absl::OkStatus();
  }
  if (Exists(path / "_delta_log") || Exists(path / ".hoodie")) {
    return BadInput(path.string(),
                    ": a Delta Lake or Hudi table keeps files that it has replaced; write it out "
                    "as plain Parquet, or name its current files");
  }
  std::vector<fs::path> entries;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!IsSideFile(entry->path())) entries.push_back(entry->path());
  }
  if (error) return BadInput(path.string(), ": ", error.message());
  DropNotes(entries);
  SortNaturally(entries);
  for (const fs::path& entry : entries) SHOAL_RETURN_IF_ERROR(AddFileOrFolder(entry, files));
  return absl::OkStatus();
}

// Leading folders that exist are literal, so that "runs [old]/*.csv" works.
std::string EscapeExistingFolders(const fs::path& pattern) {
  fs::path prefix;
  fs::path escaped;
  for (const fs::path& part : pattern) {
    prefix /= part;
    const std::string literal = absl::StrReplaceAll(
        part.string(), {{"\\", "\\\\"}, {"[", "\\["}, {"*", "\\*"}, {"?", "\\?"}});
    escaped /= Exists(prefix) ? literal : part.string();
  }
  return escaped;
}

std::vector<fs::path> Glob(const fs::path& pattern) {
  std::vector<fs::path> paths;
  glob_t matches{};
  if (glob(EscapeExistingFolders(pattern).c_str(), GLOB_NOSORT, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  globfree(&matches);
  if (!IsSideFile(pattern)) std::erase_if(paths, IsSideFile);
  SortNaturally(paths);
  return paths;
}

// A conversion inside the folder of its source would have every row read twice.
absl::Status CheckNoConvertedCopy(const std::string& pattern, std::span<const std::string> files) {
  const auto is_converted = [](const std::string& path) { return path.ends_with(".shoal"); };
  const auto copy = std::ranges::find_if(files, is_converted);
  if (copy == files.end() || std::ranges::all_of(files, is_converted)) return absl::OkStatus();
  return BadInput(pattern, ": among its files is the converted ", *copy,
                  ", which may hold the same rows; move it away, or name the files one by one");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListDataFiles(const std::vector<std::string>& patterns) {
  std::vector<std::string> files;
  for (const std::string& pattern : patterns) {
    const size_t before = files.size();
    const bool is_glob = !Exists(pattern) && pattern.find_first_of("*?[") != std::string::npos;
    for (const fs::path& path : is_glob ? Glob(pattern) : std::vector<fs::path>{pattern}) {
      SHOAL_RETURN_IF_ERROR(AddFileOrFolder(path, files));
    }
    if (files.size() == before) {
      return BadInput(pattern, is_glob ? ": no file matches" : ": the folder has no data files");
    }
    SHOAL_RETURN_IF_ERROR(CheckNoConvertedCopy(pattern, std::span(files).subspan(before)));
  }
  return CompleteDays(files);
}

}  // namespace shoal
