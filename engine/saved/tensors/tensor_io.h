// Moves tensors between a device and stored files, through bounded buffers.
#pragma once

#include <functional>
#include <span>

#include "io/store/store.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/named_tensor.h"

namespace shoal {

// Called after each block, as a sign of life. May be null.
using OnProgress = std::function<void()>;

inline bool IsOptimizerState(const std::string& name) {
  return name.find("state", name.rfind('.')) != std::string::npos;
}

// Fills each tensor from the stored one of its name, which must have its type and whole shape.
absl::Status LoadTensors(TensorStore& store, std::span<const NamedTensor> tensors, Device& device,
                         const OnProgress& on_progress = nullptr);

// Writes the tensors to one file and adds it to the manifest, through WriteTensorFile.
absl::Status SaveTensors(const std::filesystem::path& folder, const std::string& name,
                         std::span<const NamedTensor> tensors, Device& device, Manifest& manifest,
                         const OnProgress& on_progress);

}  // namespace shoal
