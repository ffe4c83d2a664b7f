// Moves tensors between a device and stored files, through bounded buffers.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "io/store/store.h"
#include "io/store/tensor_writer.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/named_tensor.h"

namespace shoal {

// Called after each block, as a sign of life. May be null.
using OnProgress = std::function<void()>;

inline bool IsOptimizerState(const std::string& name) {
  return name.find("state", name.rfind('.')) != std::string::npos;
}

// A rank's part of a stored tensor, and how to reach its rows.
struct HeldTensor : NamedTensor {
  // If set, row i of the part is that row of `values`, whose `rows` is still the part's. They are
  // in ordinary host memory, and a load passes over the negative ones.
  const int64_t* row_numbers = nullptr;
  bool on_host = false;  // `values` is dense, and in ordinary host memory.
};

// Fills each tensor from the stored one of its name, which must have its type and whole shape.
// `row_numbers` are as in HeldTensor, for all of them.
absl::Status LoadTensors(TensorStore& store, std::span<const NamedTensor> tensors, Device& device,
                         const OnProgress& on_progress = nullptr,
                         const int64_t* row_numbers = nullptr);

// Copies rows from ordinary host memory into those of `to` that `row_numbers` name, in the same
// way.
absl::Status ScatterRows(const Matrix& from, const Matrix& to, const int64_t* row_numbers,
                         Device& device, Stream& stream);

// The other way. `to` must be dense.
absl::Status GatherRows(const Matrix& from, const Matrix& to, const int64_t* row_numbers,
                        Device& device, Stream& stream);

// This rank's term of the state digest.
absl::StatusOr<uint64_t> HashTensors(std::span<const HeldTensor> tensors, Device& device);

// What a file of these tensors holds. The views of one tensor make one part.
std::vector<TensorPart> TensorParts(std::span<const HeldTensor> tensors);

// Fills a dense matrix in ordinary host memory for each of those parts.
absl::Status CopyTensorsToHost(std::span<const HeldTensor> tensors, Device& device,
                               std::span<const Matrix> copies, const OnProgress& on_progress);

// Writes the tensors to one file and adds it to the manifest, through WriteTensorFile.
absl::Status SaveTensors(const std::filesystem::path& folder, const std::string& name,
                         std::span<const HeldTensor> tensors, Device& device, Manifest& manifest,
                         const OnProgress& on_progress);

}  // namespace shoal
