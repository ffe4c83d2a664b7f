#include "engine/checkpoint/draft.h"

#include "absl/strings/str_format.h"
#include "engine/saved/run_layout.h"
#include "io/store/store.h"
#include "io/store/tensor_writer.h"

namespace shoal {

std::string TensorFileName(int rank) { return absl::StrFormat("rank-%05d.safetensors", rank); }

absl::StatusOr<int64_t> PublishDraft(const CheckpointDraft& draft,
                                     std::span<const std::string> listings) {
  Manifest manifest = draft.manifest;
  for (const std::string& text : listings) {
    SHOAL_ASSIGN_OR_RETURN(const Manifest part, ParseFiles(text));
    MergeFiles(part, manifest);
  }
  const std::filesystem::path target = CheckpointPath(draft.run, draft.state.steps);
  SHOAL_RETURN_IF_ERROR(PublishFolder(draft.partial, manifest, target));
  // Older ones are deleted on the strength of this one.
  SHOAL_RETURN_IF_ERROR(TensorStore::Open(target).status());
  return BytesOfFiles(manifest);
}

int64_t BytesOfFiles(const Manifest& manifest) {
  int64_t bytes = 0;
  for (const StoredFile& file : manifest.files) bytes += file.bytes;
  return bytes;
}

}  // namespace shoal
