#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/cluster/build_id.h"
#include "engine/cluster/libraries.h"
#include "kernels/runtime/device.h"
#include "launch/cli/commands/commands.h"
#include "launch/cli/console.h"

namespace shoal {
namespace {

// Returns why a GPU is missing, if one is.
absl::Status ListGpus(std::vector<std::string>& gpus) {
  SHOAL_ASSIGN_OR_RETURN(const int count, CountCudaDevices());
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    SHOAL_ASSIGN_OR_RETURN(const auto gpu, OpenCudaDevice(ordinal));
    gpus.push_back(gpu->description());
  }
  return absl::OkStatus();
}

}  // namespace

int Version(bool json) {
  if (World::Join(NewWatchdog(false))->rank() != 0) return 0;
  const std::unique_ptr<Watchdog> watchdog = NewWatchdog(json);
  const Wait wait(*watchdog, "the GPU driver");
  const CudaReport cuda = ReportCuda();
  const Json libraries = LibraryVersions();
  std::vector<std::string> architectures;
  for (const auto name : absl::StrSplit(cuda.architectures, ' ', absl::SkipEmpty())) {
    architectures.push_back(Cat("sm_", name));
  }
  std::vector<std::string> gpus;
  const absl::Status missing = ListGpus(gpus);

  if (json) {
    return PrintResult(
        JsonLine({{"version", ShoalVersion()},
                  {"build", BuildId()},
                  {"libraries", libraries},
                  {"gpu_architectures", architectures},
                  {"gpus", gpus},
                  {"gpu_problem", missing.ok() ? Json() : Json(std::string(missing.message()))}}));
  }
  std::vector<TextRow> fields = {{"build", BuildId()}};
  for (const auto& [name, version] : libraries.items()) fields.push_back({name, version});
  fields.push_back(
      {"built for", kCudaBuilt ? Cat("CPU, ", absl::StrJoin(architectures, ", ")) : "CPU only"});
  for (size_t i = 0; i < gpus.size(); ++i) fields.push_back({Cat("gpu ", i), gpus[i]});
  if (!missing.ok()) fields.push_back({"no gpu", std::string(missing.message())});
  return PrintResult(Cat("shoal ", ShoalVersion(), "\n", AlignFields(fields, 9)));
}

}  // namespace shoal
