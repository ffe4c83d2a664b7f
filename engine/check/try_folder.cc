// The first rank makes a folder with a new name, and all work happens inside it. No other rank
// makes a folder, so a host that does not share it is left with nothing.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>

#include <filesystem>
#include <fstream>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "engine/check/checks.h"
#include "engine/cluster/in_step.h"
#include "io/files/output_file.h"
#include "io/files/publish.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

class FolderTrial {
 public:
  FolderTrial(const World& world, std::string folder, bool is_required, Findings& findings)
      : world_(world), folder_(std::move(folder)), is_required_(is_required), findings_(findings) {}

  // Returns the GB/s of all ranks together, or nothing after a fault.
  std::optional<double> Run() {
    const Wait wait(world_, "the disk");
    std::string top = folder_ + "/.shoal-check-XXXXXX";
    const bool is_first = world_.rank() == 0;
    if (!Holds(is_first ? MakeFolders(top) : "")) return std::nullopt;
    const absl::Cleanup remove = [&] {
      std::error_code ignored;
      if (is_first) std::filesystem::remove_all(top, ignored);
    };
    world_.Broadcast(top, 0);
    const std::string draft = top + "/draft";
    const std::string done = top + "/done";
    std::error_code ignored;
    if (!Holds(std::filesystem::is_directory(draft, ignored) ? "" : NotShared(0))) {
      return std::nullopt;
    }

    const std::string own = ContentsOf(world_.rank(), bytes_);
    world_.Barrier();
    const auto start = std::chrono::steady_clock::now();
    const absl::Status written = ReplaceFile(FileOf(draft, world_.rank()), own);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (!Holds(std::string(written.message())) || !Holds(ReadAll(draft)) ||
        !Holds(is_first ? std::string(Publish(draft, done).message()) : "") ||
        !Holds(ReadAll(done))) {
      return std::nullopt;
    }
    return static_cast<double>(bytes_ * world_.size()) / 1e9 /
           std::ranges::max(world_.AllGatherOne(took.count()));
  }

 private:
  static std::string FileOf(const std::string& folder, int rank) { return Cat(folder, "/", rank); }

  // They do not compress, as a model does not.
  static std::string ContentsOf(int rank, int64_t bytes) {
    std::vector<uint64_t> words(bytes / sizeof(uint64_t));
    for (size_t i = 0; i < words.size(); ++i) words[i] = Mix((uint64_t{1} << 40) * rank + i);
    return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)};
  }

  // Whether no rank has a fault.
  bool Holds(const std::string& fault) {
    if (is_required_) return findings_.Judge("folder", fault);
    return !findings_.Doubt(fault.empty() ? "" : fault + "; name the runs' folder with --folder");
  }

  std::string MakeFolders(std::string& top) const {
    std::error_code error;
    if (mkdtemp(top.data()) == nullptr) {
      error.assign(errno, std::generic_category());
    } else if (!std::filesystem::create_directory(top + "/draft", error)) {
      rmdir(top.c_str());
    }
    return error ? Cat("cannot write in ", folder_, ": ", error.message()) : "";
  }

  std::string NotShared(int writer) const {
    return Cat(folder_, " is not shared: what rank ", writer,
               " wrote there is not seen here, so checkpoints cannot go there");
  }

  // Reads the next rank's file in full, and the start of every other.
  std::string ReadAll(const std::string& folder) const {
    for (int rank = 0; rank < world_.size(); ++rank) {
      const Wait wait(world_, "the disk");
      const bool is_next = rank == (world_.rank() + 1) % world_.size();
      const std::string expected = ContentsOf(rank, is_next ? bytes_ : 64);
      std::ifstream file(FileOf(folder, rank), std::ios::binary);
      if (!file) return NotShared(rank);
      std::string found(expected.size(), '\0');
      file.read(found.data(), std::ssize(found));
      if (found != expected) {
        return Cat("a file in ", folder_, " has other bytes than rank ", rank, " wrote");
      }
    }
    return "";
  }

  const World& world_;
  const std::string folder_;
  const bool is_required_;
  Findings& findings_;
  // The size of each rank's file.
  const int64_t bytes_ = std::clamp(256 / world_.size(), 1, 16) << 20;
};

}  // namespace

absl::StatusOr<Json> TryFolder(const World& world, const std::string& folder, Findings& findings) {
  std::string path;
  SHOAL_RETURN_IF_ERROR(OnFirstRank(world, [&] {
    std::error_code error;
    path = folder.empty() ? std::filesystem::current_path(error)
                          : std::filesystem::absolute(folder, error);
    if (folder.empty() || std::filesystem::is_directory(path, error)) return absl::OkStatus();
    return BadInput("--folder ", folder, ": ", error ? error.message() : "not a folder");
  }));
  world.Broadcast(path, 0);
  const std::optional<double> gb_s = FolderTrial(world, path, !folder.empty(), findings).Run();
  constexpr double kSlowGbPerSecond = 0.05;
  if (gb_s && *gb_s < kSlowGbPerSecond) {
    findings.DoubtAll(absl::StrFormat(
        "%s is slow: all ranks together write %.1f MB/s, so saving 10 GB would take %.0f minutes",
        path, 1000 * *gb_s, 10 / *gb_s / 60));
  }
  return Json{{"path", path}, {"write_gb_s", OrNull(gb_s)}};
}

}  // namespace shoal
