// A checkpoint on its way to the disk. Nothing here uses MPI or a device, so any thread may call
// it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "engine/saved/run_state.h"
#include "io/store/manifest.h"

namespace shoal {

struct CheckpointDraft {
  std::filesystem::path run;
  std::filesystem::path partial;  // The hidden folder into which all ranks write.
  RunState state;
  Manifest manifest;  // It lists no files yet.
};

std::string TensorFileName(int rank);

// Adds the manifest and gives the folder its name. `listings` has the FormatFiles of each rank.
// Returns the checkpoint's bytes.
absl::StatusOr<int64_t> PublishDraft(const CheckpointDraft& draft,
                                     std::span<const std::string> listings);

int64_t BytesOfFiles(const Manifest& manifest);

}  // namespace shoal
