#include "tests/support/temp_dir.h"

#include <cstdlib>
#include <fstream>

#include "kernels/runtime/check.h"

namespace shoal {

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "shoal-test-XXXXXX";
  SHOAL_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::Write(const std::string& name, std::string_view bytes) const {
  const std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

}  // namespace shoal
