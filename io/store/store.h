// Reads the tensors of a checkpoint or an export. Damage is bad input, and names its file.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "io/store/manifest.h"
#include "kernels/runtime/matrix.h"

namespace shoal {

// Does not look at the folder's other files.
absl::StatusOr<Manifest> ReadManifest(const std::filesystem::path& folder);

// Not plain Store, which the function of kernels/runtime/dtype.h would hide. For one thread at a
// time.
class TensorStore {
 public:
  // Reads the manifest, and checks that each file is there with its size.
  static absl::StatusOr<std::unique_ptr<TensorStore>> Open(const std::filesystem::path& folder);
  virtual ~TensorStore() = default;

  virtual const std::filesystem::path& folder() const = 0;
  virtual const Manifest& manifest() const = 0;
  // Returns null if no tensor has this name.
  virtual const StoredTensor* Find(std::string_view name) const = 0;

  // Gets a rectangle of the tensor in aligned host memory, which is valid during the call.
  using Sink = absl::FunctionRef<absl::Status(int64_t first_row, int64_t first_col, const Matrix&)>;
  // Gives `sink` all of `region`, checked against the checksums, in bounded blocks and on the
  // caller's thread, while others read ahead.
  virtual absl::Status Read(const StoredTensor& tensor, const Region& region, Sink sink) = 0;

  // Maps a tensor of one piece, read-only and aligned to its type, for the life of the store. It
  // reads no value, so it does not check them.
  virtual absl::StatusOr<Matrix> Map(const StoredTensor& tensor) = 0;

  // Checks every header against the manifest. Read and Map check those that they need.
  virtual absl::Status CheckHeaders() = 0;
  // Checks every header and every checksum.
  virtual absl::Status Verify() = 0;

  // Gives back the descriptors and buffers of earlier reads. Mappings stay, and a later read opens
  // its files again.
  virtual void CloseFiles() = 0;
};

}  // namespace shoal
