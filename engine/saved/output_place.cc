// Keeps what a command writes away from models, runs and data.
#include <algorithm>
#include <fstream>

#include "absl/strings/match.h"
#include "engine/saved/run_layout.h"
#include "io/files/address.h"
#include "io/files/output_file.h"
#include "io/store/manifest.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

bool HasNearItsStart(const fs::path& file, const char* text) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return false;
  std::string start(256, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return absl::StrContains(start, text);
}

// Other programs have these names too, but not with the config that a run writes for itself.
bool HoldsRun(const fs::path& folder) {
  return !ListCheckpoints(folder).empty() ||
         HasNearItsStart(folder / kConfigFile, "\noutput: \".\"\n");
}

bool IsRunsOwn(const std::string& name) {
  return name == kConfigFile || name == kPlanFile || name == kResultFile ||
         name == kCheckpointsFolder || name == kBestLink || name == kLastLink ||
         name == kMarkerFile || IsRunLog(name);
}

// A folder of data leaves out hidden names, and a config that is kept beside the data.
bool WouldBeData(const fs::path& inside) {
  const auto is_hidden = [](const fs::path& name) {
    return name.native().starts_with('.') || name.native().starts_with('_');
  };
  return std::ranges::none_of(inside, is_hidden) && inside.extension() != ".yaml" &&
         inside.extension() != ".yml";
}

absl::Status CheckWithin(const fs::path& folder, const fs::path& inside,
                         std::span<const std::string> data) {
  // Other programs have a manifest.json too. A damaged model counts, since it may yet be mended.
  if (HasNearItsStart(folder / kManifestFile, R"("format": "shoal")")) {
    return BadInput("it is inside the checkpoint or export ", folder.string());
  }
  if (const std::string name = *inside.begin(); IsRunsOwn(name) && HoldsRun(folder)) {
    return BadInput("'", name, "' belongs to the run ", folder.string());
  }
  for (const std::string& input : data) {
    std::error_code ignored;
    if (!WouldBeData(inside) || !fs::equivalent(folder, input, ignored)) continue;
    return BadInput("it is inside the input ", input, ", and would be read as data");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOutputPlace(const fs::path& out, std::span<const std::string> data) {
  if (out.empty()) return absl::OkStatus();
  SHOAL_RETURN_IF_ERROR(CheckLocalPath(out.native()));
  std::error_code error;
  fs::path target = fs::absolute(out, error);
  // The first pass may leave a link, after a folder that does not exist and "..".
  for (int pass = 0; pass < 2 && !error; ++pass) {
    target = fs::weakly_canonical(FollowLinks(target), error);
  }
  if (error) return absl::OkStatus();  // Whoever opens it says what is wrong.
  if (!target.has_filename()) target = target.parent_path();
  for (fs::path folder = target; folder.has_relative_path();) {
    folder = folder.parent_path();
    const absl::Status status = CheckWithin(folder, target.lexically_relative(folder), data);
    if (status.ok()) continue;
    return BadInput("cannot write ", out.string(), ": ", status.message(),
                    "; choose another place");
  }
  return absl::OkStatus();
}

}  // namespace shoal
