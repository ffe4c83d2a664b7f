// Looks at folders and globs in one way, whether they are on a disk or in an object store.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/files/object_store.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Rebuilds a path from some of its parts. `/=` alone would make s3:/bucket of s3://bucket.
void AppendPart(const std::filesystem::path& whole, const std::filesystem::path& part,
                std::filesystem::path& path);

// A store is asked each thing once. What cannot be looked at counts as missing, so check `failure`
// before relying on the answers.
class FileTree {
 public:
  using Path = std::filesystem::path;

  // Bad input if there is nothing.
  absl::StatusOr<bool> CheckIsFolder(const Path& path);
  bool Exists(const Path& path);
  bool IsFolder(const Path& path) { return CheckIsFolder(path).value_or(false); }
  bool IsEmpty(const Path& path);
  // Absolute and without links, or empty if a local path leads nowhere.
  static Path RealPath(const Path& path);

  // In any order. In a store, this also lists what lies further down, which takes fewer requests.
  absl::StatusOr<std::vector<Path>> Entries(const Path& folder) { return List(folder, true); }
  // In any order, by the rules of glob(3). Leading folders that exist are literal, so that
  // "runs [old]/*.csv" works.
  absl::StatusOr<std::vector<Path>> Glob(const Path& pattern);

  // Set once a store has not answered. It is then not asked again.
  const absl::Status& failure() const { return failure_; }

 private:
  absl::StatusOr<std::optional<ObjectEntry>> Find(const Path& address);
  absl::StatusOr<std::vector<Path>> List(const Path& folder, bool recursive);
  absl::Status ListInStore(const std::string& folder, bool recursive);
  absl::StatusOr<std::vector<Path>> GlobInStore(const Path& pattern);
  absl::Status Noted(const absl::Status& status);

  std::map<std::string, absl::StatusOr<std::optional<ObjectEntry>>> found_;
  std::map<std::string, std::map<std::string, ObjectEntry>> folders_;  // Both by their addresses.
  absl::Status failure_;
};

}  // namespace shoal
