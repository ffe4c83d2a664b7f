#include "io/dataset/file_tree.h"

#include <fnmatch.h>
#include <glob.h>

#include <iterator>
#include <utility>

#include "absl/strings/str_replace.h"
#include "io/files/disk_file.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

std::string WithoutLastSlash(std::string address) {
  if (address.ends_with('/')) address.pop_back();
  return address;
}

std::string FolderInStore(const std::string& address) {
  return address.substr(0, address.rfind('/'));
}

std::string EscapeExistingFolders(const fs::path& pattern) {
  fs::path prefix;
  fs::path escaped;
  for (const fs::path& part : pattern) {
    prefix /= part;
    const std::string literal = absl::StrReplaceAll(
        part.string(), {{"\\", "\\\\"}, {"[", "\\["}, {"*", "\\*"}, {"?", "\\?"}});
    escaped /= IsOnDisk(prefix) ? literal : part.string();
  }
  return escaped;
}

}  // namespace

void AppendPart(const fs::path& whole, const fs::path& part, fs::path& path) {
  path /= part;
  if (IsRemote(whole.native()) && path.native() == whole.begin()->native()) path += "//";
}

absl::StatusOr<bool> FileTree::CheckIsFolder(const Path& path) {
  if (IsRemote(path.native())) {
    SHOAL_ASSIGN_OR_RETURN(const std::optional<ObjectEntry> entry, Find(path));
    if (!entry) return BadInput(path.string(), ": there is no such file or folder");
    return entry->is_folder;
  }
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (error) return BadInput(path.string(), ": ", error.message());
  return is_folder;
}

bool FileTree::Exists(const Path& path) { return CheckIsFolder(path).ok(); }

bool FileTree::IsEmpty(const Path& path) {
  if (std::error_code ignored; !IsRemote(path.native())) return fs::is_empty(path, ignored);
  const std::optional<ObjectEntry> entry = Find(path).value_or(std::nullopt);
  if (!entry || !entry->is_folder) return entry && entry->bytes == 0;
  const auto entries = List(path, /*recursive=*/false);
  return entries.ok() && entries->empty();
}

fs::path FileTree::RealPath(const Path& path) {
  std::error_code ignored;
  return IsRemote(path.native()) ? path : fs::canonical(path, ignored);
}

absl::StatusOr<std::vector<fs::path>> FileTree::Glob(const Path& pattern) {
  if (IsRemote(pattern.native())) return GlobInStore(pattern);
  std::vector<Path> paths;
  glob_t matches{};
  if (glob(EscapeExistingFolders(pattern).c_str(), GLOB_NOSORT, nullptr, &matches) == 0) {
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  globfree(&matches);
  return paths;
}

absl::StatusOr<std::optional<ObjectEntry>> FileTree::Find(const Path& path) {
  SHOAL_RETURN_IF_ERROR(failure_);
  const std::string address = WithoutLastSlash(path);
  if (const auto folder = folders_.find(FolderInStore(address)); folder != folders_.end()) {
    const auto entry = folder->second.find(address);
    if (entry == folder->second.end()) return std::nullopt;
    return entry->second;
  }
  const auto [known, is_new] = found_.try_emplace(address);
  if (is_new) known->second = FindObject(address);
  SHOAL_RETURN_IF_ERROR(Noted(known->second.status()));
  return known->second;
}

absl::StatusOr<std::vector<fs::path>> FileTree::List(const Path& folder, bool recursive) {
  std::vector<Path> entries;
  if (IsRemote(folder.native())) {
    const std::string address = WithoutLastSlash(folder);
    if (!folders_.contains(address)) SHOAL_RETURN_IF_ERROR(Noted(ListInStore(address, recursive)));
    for (const auto& [name, entry] : folders_[address]) entries.emplace_back(name);
    return entries;
  }
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error) return BadInput(folder.string(), ": ", error.message());
  return entries;
}

absl::Status FileTree::ListInStore(const std::string& folder, bool recursive) {
  SHOAL_RETURN_IF_ERROR(failure_);
  // In a flat listing of GCS, Arrow leaves out the folders that no object marks.
  recursive = recursive || folder.starts_with("gs");
  SHOAL_ASSIGN_OR_RETURN(std::vector<ObjectEntry> entries, ListObjects(folder, recursive));
  decltype(folders_) listed = {{folder, {}}};
  for (ObjectEntry& entry : entries) {
    // Hadoop marks a folder with such an object.
    if (entry.bytes == 0 && entry.address.ends_with("_$folder$")) continue;
    if (recursive && entry.address.find("//", folder.size()) != std::string::npos) {
      return BadInput(entry.address, ": the key has two slashes in a row; rename it");
    }
    if (recursive && entry.is_folder) listed.try_emplace(entry.address);
    // The loop adds the object, and then the folders around it.
    for (; entry.address.size() > folder.size();
         entry = {FolderInStore(entry.address), /*is_folder=*/true}) {
      ObjectEntry& known =
          listed[FolderInStore(entry.address)].emplace(entry.address, entry).first->second;
      if (known.is_folder == entry.is_folder) continue;
      // Other tools mark a folder with an empty object of its name.
      if ((known.is_folder ? entry : known).bytes > 0) {
        return BadInput(entry.address, " is both an object and a folder; rename one of them");
      }
      known.is_folder = true;
    }
  }
  folders_.merge(listed);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<fs::path>> FileTree::GlobInStore(const Path& pattern) {
  auto part = std::next(pattern.begin());
  std::vector<Path> matches = {Cat(pattern.begin()->native(), "//", part->native())};
  // Folders before the first wildcard are not listed, since that may be forbidden, or take long.
  bool is_leading = true;
  while (++part != pattern.end()) {
    const bool has_wildcard = part->native().find_first_of("*?[\\") != std::string::npos;
    is_leading = is_leading && std::next(part) != pattern.end() &&
                 (!has_wildcard || Exists(matches[0] / *part));
    if (is_leading) {
      matches[0] /= *part;
      continue;
    }
    std::vector<Path> below;
    for (const Path& match : matches) {
      const bool was_matched = folders_.contains(FolderInStore(match));
      if (was_matched && !IsFolder(match)) continue;
      if (part->empty()) {  // The pattern ends in a slash.
        below.push_back(match);
        continue;
      }
      SHOAL_ASSIGN_OR_RETURN(const std::vector<Path> entries, List(match, /*recursive=*/false));
      for (const Path& entry : entries) {
        if (fnmatch(part->c_str(), entry.filename().c_str(), FNM_PERIOD) == 0)
          below.push_back(entry);
      }
    }
    matches = std::move(below);
  }
  return matches;
}

absl::Status FileTree::Noted(const absl::Status& status) {
  if (absl::IsUnavailable(status)) failure_.Update(status);
  return status;
}

}  // namespace shoal
