// Streams tensors into a safetensors file, through a bounded buffer.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "io/store/manifest.h"
#include "kernels/runtime/matrix.h"

namespace shoal {

inline constexpr int64_t kDefaultChunkBytes = 4 << 20;

struct TensorPart {
  int64_t bytes() const { return region.rows * region.cols * SizeOf(type); }

  std::string name;
  DType type = DType::kFp32;
  int64_t rows = 0;  // The shape is that of the whole tensor.
  int64_t cols = 0;
  Region region;
};

// Fills `rows`, dense and aligned host memory, with those of parts[part] from `first_row` of its
// region on. A part's rows are asked for in order, on the caller's thread, while others hash and
// write the rows before them.
using FillRows =
    absl::FunctionRef<absl::Status(size_t part, int64_t first_row, const Matrix& rows)>;

// Writes the new file `folder`/`name`, syncs it, and adds it and its pieces to `manifest`.
// Parts come in an order that keeps them aligned, and empty ones make no piece. A failure leaves no
// file.
absl::Status WriteTensorFile(const std::filesystem::path& folder, const std::string& name,
                             std::span<const TensorPart> parts, FillRows fill, Manifest& manifest,
                             int64_t chunk_bytes = kDefaultChunkBytes);

// Adds a finished file of another kind to `manifest`, so that its checksums cover it.
absl::Status AddOtherFile(const std::filesystem::path& folder, const std::string& name,
                          Manifest& manifest);

// Writes the manifest into `folder`, syncs both, and renames the folder to `target`, which must not
// hold anything. After a crash `target` is whole or absent.
absl::Status PublishFolder(const std::filesystem::path& folder, const Manifest& manifest,
                           const std::filesystem::path& target);

}  // namespace shoal
