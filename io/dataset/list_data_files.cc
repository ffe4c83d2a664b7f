#include <algorithm>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "io/batches/batch_reader.h"
#include "io/characters.h"
#include "io/dataset/file_tree.h"
#include "io/files/address.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/frames/frame.h"
#include "io/frames/frame_address.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

// Such as .DS_Store, or the _SUCCESS and _temporary that Spark leaves.
bool IsSideFile(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name.starts_with('_');
}

bool HasExtension(const fs::path& path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::count(extensions, absl::AsciiStrToLower(path.extension().string())) > 0;
}

bool IsReadme(const fs::path& path) {
  const std::string stem = absl::AsciiStrToLower(path.stem().string());
  return stem == "readme" || stem == "license";
}

bool HasEndingOfNote(const fs::path& path) {
  return HasExtension(path, {".json", ".yaml", ".yml", ".md", ".pbtxt", ".crc", ".md5", ".sha256"});
}

// A download or a copy that is under way or was broken off, or an editor's backup.
bool IsLeftover(const fs::path& path) {
  return path.native().ends_with('~') ||
         HasExtension(path, {".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp",
                             ".temp", ".inprogress", "._copying_"});
}

// Whether what is passed over deserves a warning. A .json file may hold lines of data.
bool MayHoldRows(FileTree& tree, const fs::path& path) {
  if (tree.IsEmpty(path)) return false;
  if (tree.IsFolder(path)) return true;
  if (IsSideFile(path)) return path.has_extension() && !HasEndingOfNote(path);
  return !IsReadme(path) && (!HasEndingOfNote(path) || HasExtension(path, {".json"}));
}

// day_2 comes before day_10, in every locale.
void SortNaturally(std::vector<fs::path>& paths) {
  std::sort(paths.begin(), paths.end(), [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
}

// Whether a log in the folder says which of the files below it count.
bool IsVersionedTable(FileTree& tree, const fs::path& folder) {
  if (tree.Exists(folder / "_delta_log") || tree.Exists(folder / ".hoodie")) return true;
  if (!tree.IsFolder(folder / "metadata")) return false;
  const auto is_iceberg = [](const fs::path& path) {
    return path.native().ends_with(".metadata.json");
  };
  return std::ranges::any_of(tree.Entries(folder / "metadata").value_or(std::vector<fs::path>()),
                             is_iceberg);
}

std::string KeepsReplacedFiles(const fs::path& table) {
  return Cat(table.string(),
             ": a Delta Lake, Hudi or Iceberg table keeps files that it has replaced");
}

absl::Status RefuseTable(const fs::path& table) {
  return BadInput(KeepsReplacedFiles(table),
                  "; write it out as plain Parquet, or name its current files");
}

absl::Status LeadsBack(const fs::path& link, const fs::path& outer) {
  return BadInput(link.string(), " leads back to ", outer.string(),
                  ", whose rows would be read again and again; remove the link");
}

// Whether a wildcard has let in what a folder would leave out. What the pattern spells out stays.
bool IsMatchedByAccident(FileTree& tree, const fs::path& pattern, const fs::path& match) {
  auto asked = pattern.begin();
  for (auto part = match.begin(); part != match.end() && asked != pattern.end(); ++part, ++asked) {
    if (IsSideFile(*part) && !IsSideFile(*asked)) return true;
  }
  return !tree.IsFolder(match) &&
         ((IsReadme(match) && match.stem() != pattern.stem()) ||
          (IsLeftover(match) && !IsLeftover(pattern)) ||
          (HasEndingOfNote(match) && match.extension() != pattern.extension()));
}

// Spells the first folder `**` out as no folder, `*`, `*/*` and so on, as deep as folders go.
absl::Status ExpandAnyDepth(FileTree& tree, const fs::path& pattern,
                            std::vector<fs::path>& patterns) {
  fs::path folders;
  fs::path rest;
  bool found = false;
  for (const fs::path& part : pattern) {
    if (part != "**" || std::exchange(found, true))
      AppendPart(pattern, part, found ? rest : folders);
  }
  // As the last part, `*` does the same, since a folder is read with its subfolders.
  if (rest.empty()) {
    patterns.push_back(found ? folders / "*" : pattern);
    return absl::OkStatus();
  }
  for (int depth = 1;; ++depth) {
    SHOAL_RETURN_IF_ERROR(ExpandAnyDepth(tree, folders / rest, patterns));
    folders /= "*";
    SHOAL_ASSIGN_OR_RETURN(std::vector<fs::path> below, tree.Glob(folders));
    std::erase_if(below, [&](const fs::path& path) { return !tree.IsFolder(path); });
    if (below.empty()) return absl::OkStatus();
    if (IsRemote(pattern.native())) continue;  // A store has no links.
    for (const fs::path& folder : below) {
      fs::path outer = folder;
      for (int level = 0; level < depth; ++level) {
        outer = outer.has_parent_path() ? outer.parent_path() : ".";
        if (std::error_code ignored; fs::equivalent(folder, outer, ignored))
          return LeadsBack(folder, outer);
      }
    }
  }
}

// A conversion inside the folder of its source would have every row read twice.
absl::Status CheckNoConvertedCopy(const std::string& pattern, std::span<const std::string> files) {
  const auto is_converted = [](const std::string& path) { return path.ends_with(".shoal"); };
  const auto copy = std::ranges::find_if(files, is_converted);
  if (copy == files.end() || std::ranges::all_of(files, is_converted)) return absl::OkStatus();
  return BadInput(pattern, ": among its files is the converted ", *copy,
                  ", which may hold the same rows; move it away, or name the files one by one");
}

std::string ListSome(const std::vector<std::string>& paths) {
  return ListFirst(paths, 20, std::identity(), /*counts_rest=*/true);
}

class FileLister {
 public:
  explicit FileLister(ListingNotes& notes) : notes_(notes) {}

  const std::vector<std::string>& files() const { return files_; }

  absl::Status AddPattern(const std::string& pattern) {
    SHOAL_RETURN_IF_ERROR(CheckDataAddress(pattern));
    if (IsFrame(pattern)) return Frame::Find(files_.emplace_back(pattern)).status();
    const size_t before = files_.size();
    const bool is_glob =
        pattern.find_first_of("*?[") != std::string::npos && !tree_.Exists(pattern);
    const size_t passed_over = notes_.passed_over.size();
    const size_t side_files = notes_.side_files.size();
    // Beside other data, a .json file is mostly a schema or a note.
    for (const bool json_is_data : {false, true}) {
      json_is_data_ = json_is_data;
      notes_.passed_over.resize(passed_over);
      notes_.side_files.resize(side_files);
      SHOAL_RETURN_IF_ERROR(is_glob ? AddGlob(pattern) : AddNamed(pattern));
      if (files_.size() > before) break;
    }
    SHOAL_RETURN_IF_ERROR(tree_.failure());
    if (files_.size() == before) {
      return BadInput(pattern, is_glob ? ": no file matches" : ": the folder has no data files",
                      notes_.passed_over.empty() ? "" : "; passed over ",
                      ListSome(notes_.passed_over));
    }
    notes_.refusal.Update(CheckNoConvertedCopy(pattern, std::span(files_).subspan(before)));
    return absl::OkStatus();
  }

 private:
  absl::Status AddGlob(const fs::path& glob) {
    std::vector<fs::path> patterns;
    notes_.refusal.Update(ExpandAnyDepth(tree_, glob, patterns));
    std::vector<fs::path> matches;
    std::map<fs::path, bool> by_accident;
    for (const fs::path& pattern : patterns) {
      SHOAL_ASSIGN_OR_RETURN(std::vector<fs::path> found, tree_.Glob(pattern));
      for (fs::path& match : found) {
        if (!match.has_filename()) match = match.parent_path();
        if (by_accident.emplace(match, IsMatchedByAccident(tree_, pattern, match)).second)
          matches.push_back(match);
      }
    }
    SortNaturally(matches);
    for (const fs::path& match : matches) {
      // `**` may also have matched a folder around it.
      fs::path outer = match.parent_path();
      while (outer.has_relative_path() && !by_accident.contains(outer)) outer = outer.parent_path();
      if (outer.has_relative_path()) continue;
      SHOAL_RETURN_IF_ERROR(AddFound(match, by_accident[match]));
    }
    return absl::OkStatus();
  }

  // A shell may have expanded a glob into such names, so those that a glob would not take get a
  // warning.
  absl::Status AddNamed(const fs::path& path) {
    SHOAL_ASSIGN_OR_RETURN(const bool is_folder, tree_.CheckIsFolder(path));
    if (is_folder) return AddFolder(path);
    files_.push_back(path);
    if (const fs::path table = TableAround(path); !table.empty()) {
      notes_.doubts.insert(Cat(KeepsReplacedFiles(table), "; name only its current ones"));
    }
    if (std::ranges::count(path, "_temporary") > 0) {
      notes_.doubts.insert(
          "some of the files lie in _temporary, where Spark keeps unfinished ones");
    }
    return absl::OkStatus();
  }

  // Whoever opens a file reports one that is unreadable, or a link that leads nowhere.
  absl::Status AddFound(const fs::path& path, bool passed_over) {
    if (passed_over) {
      (MayHoldRows(tree_, path) ? notes_.passed_over : notes_.side_files).push_back(path);
      return absl::OkStatus();
    }
    if (tree_.IsFolder(path)) return AddFolder(path);
    if (const fs::path table = TableAround(path); !table.empty()) return RefuseTable(table);
    files_.push_back(path);
    return absl::OkStatus();
  }

  absl::Status AddFolder(const fs::path& folder) {
    SHOAL_ASSIGN_OR_RETURN(std::vector<fs::path> entries, tree_.Entries(folder));
    SortNaturally(entries);
    if (IsVersionedTable(tree_, folder)) return RefuseTable(folder);
    const fs::path real = FileTree::RealPath(folder);
    if (const auto [outer, is_new] = open_folders_.emplace(real, folder); !is_new) {
      notes_.refusal.Update(LeadsBack(folder, outer->second));
      return absl::OkStatus();
    }
    // Text may be called anything, but beside binary data a .txt file is mostly a list or a note.
    const bool binary = std::ranges::any_of(entries, [](const fs::path& path) {
      return !IsSideFile(path) &&
             HasExtension(path, {".parquet", ".orc", ".arrow", ".arrows", ".feather", ".npy",
                                 ".npz", ".shoal", ".bin"});
    });
    for (const fs::path& entry : entries) {
      const bool is_json_data = json_is_data_ && HasExtension(entry, {".json"});
      const bool is_note = IsReadme(entry) || (HasEndingOfNote(entry) && !is_json_data) ||
                           IsLeftover(entry) ||
                           (binary && HasExtension(entry, {".txt", ".log", ".keyset"}));
      SHOAL_RETURN_IF_ERROR(
          AddFound(entry, IsSideFile(entry) || (is_note && !tree_.IsFolder(entry))));
    }
    open_folders_.erase(real);
    return absl::OkStatus();
  }

  // The versioned table that a Parquet or ORC file belongs to, or an empty path.
  fs::path TableAround(const fs::path& file) {
    if (!HasExtension(file, {".parquet", ".orc"})) return {};
    return TableAt(file.has_parent_path() ? file.parent_path() : ".");
  }

  // The versioned table that a folder is or belongs to, or an empty path.
  fs::path TableAt(const fs::path& folder) {
    const auto [known, is_new] = table_at_.try_emplace(folder);
    if (!is_new) return known->second;
    const fs::path real = FileTree::RealPath(folder);
    const bool is_above_bucket = real == "s3:" || real == "gs:";
    if (!real.has_relative_path() || is_above_bucket) return {};
    return known->second = IsVersionedTable(tree_, real) ? real : TableAt(real.parent_path());
  }

  ListingNotes& notes_;
  FileTree tree_;
  bool json_is_data_ = false;
  std::vector<std::string> files_;
  std::map<fs::path, fs::path> open_folders_;  // By their path without links.
  std::map<fs::path, fs::path> table_at_;
};

}  // namespace

std::vector<std::string> ListingNotes::Warnings() const {
  std::vector<std::string> warnings(doubts.begin(), doubts.end());
  if (!passed_over.empty()) {
    warnings.push_back(
        Cat("passed over ", ListSome(passed_over), "; to read such a file, name it by itself"));
  }
  return warnings;
}

absl::StatusOr<std::vector<std::string>> ListDataFiles(const std::vector<std::string>& patterns,
                                                       ListingNotes* notes) {
  ListingNotes found;
  FileLister lister(found);
  for (const std::string& pattern : patterns) SHOAL_RETURN_IF_ERROR(lister.AddPattern(pattern));
  const std::set<std::string> taken(lister.files().begin(), lister.files().end());
  std::erase_if(found.passed_over, [&](const std::string& path) { return taken.contains(path); });
  if (notes == nullptr) SHOAL_RETURN_IF_ERROR(found.refusal);
  if (notes != nullptr) *notes = found;
  return CompleteDays(lister.files());
}

}  // namespace shoal
