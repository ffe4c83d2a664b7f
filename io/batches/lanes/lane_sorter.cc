#include "io/batches/lanes/lane_sorter.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace shoal {
namespace {

absl::Status CannotKeepAside(std::error_code error = {errno, std::generic_category()}) {
  return absl::UnavailableError(Cat("cannot keep results in a temporary file: ", error.message(),
                                    "; set TMPDIR to a folder with room for the output"));
}

}  // namespace

absl::Status LaneSorter::Add(int64_t lane, std::string_view result) {
  constexpr size_t kMostInMemory = 1 << 20;
  if (lane == 0) return sink_(result);
  Waiting& waiting = lanes_[lane];
  waiting.latest += result;
  return waiting.latest.size() < kMostInMemory ? absl::OkStatus() : Spill(waiting);
}

absl::Status LaneSorter::Spill(Waiting& lane) {
  if (file_ == nullptr) {
    std::error_code error;
    std::string path = std::filesystem::temp_directory_path(error) / "shoal-XXXXXX";
    if (error) return CannotKeepAside(error);
    const int descriptor = mkstemp(path.data());
    if (descriptor < 0) return CannotKeepAside();
    unlink(path.c_str());
    file_.reset(fdopen(descriptor, "w+"));
  }
  const size_t size = lane.latest.size();
  if (file_ == nullptr || std::fwrite(lane.latest.data(), 1, size, file_.get()) != size) {
    return CannotKeepAside();
  }
  lane.spilled.emplace_back(std::exchange(file_bytes_, file_bytes_ + size), size);
  lane.latest.clear();
  return absl::OkStatus();
}

absl::Status LaneSorter::Finish(absl::FunctionRef<void()> on_progress) {
  std::string results;
  for (const auto& [number, lane] : lanes_) {
    for (const auto& [offset, size] : lane.spilled) {
      results.resize(size);
      if (fseeko(file_.get(), offset, SEEK_SET) != 0 ||
          std::fread(results.data(), 1, size, file_.get()) != size) {
        return CannotKeepAside();
      }
      SHOAL_RETURN_IF_ERROR(sink_(results));
      on_progress();
    }
    SHOAL_RETURN_IF_ERROR(sink_(lane.latest));
  }
  return absl::OkStatus();
}

}  // namespace shoal
