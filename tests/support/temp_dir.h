#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace shoal {

// A folder that lasts as long as the object.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  std::string Path(const std::string& name) const { return path_ / name; }
  // Returns the file's path. Makes the folders that `name` mentions.
  std::string Write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace shoal
