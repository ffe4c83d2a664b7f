// Reads from S3 and Google Cloud Storage, through arrow::fs. A store's client starts when its first
// address is used. Errors name the address: a store that does not answer, even after the retries,
// is kUnavailable, and what is missing or forbidden is bad input.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/files/input_file.h"

namespace shoal {

struct OpenedObject {
  InputStat stat;
  // Many threads may call this at once. It fails if the object has been replaced.
  std::function<absl::Status(int64_t offset, std::span<char> into)> read;
};

absl::StatusOr<OpenedObject> OpenObject(const std::string& address);

struct ObjectEntry {
  std::string address;  // Without a slash at its end.
  bool is_folder = false;
  int64_t bytes = 0;
};

// Nothing if the bucket has no such object or folder.
absl::StatusOr<std::optional<ObjectEntry>> FindObject(const std::string& address);

// What a folder holds, in any order. With `recursive`, a subfolder may show only in the addresses
// of its objects.
absl::StatusOr<std::vector<ObjectEntry>> ListObjects(const std::string& folder, bool recursive);

}  // namespace shoal
