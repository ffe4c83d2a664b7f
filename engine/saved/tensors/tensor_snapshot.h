// A copy of a rank's tensors in ordinary host memory, which can be written while they change.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/saved/tensors/tensor_io.h"

namespace shoal {

class TensorSnapshot {
 public:
  // Lays the tensors out, and takes no memory yet.
  explicit TensorSnapshot(std::span<const HeldTensor> tensors);

  bool empty() const { return parts_.empty(); }
  int64_t bytes() const { return bytes_; }
  // Fails rather than leave the host less than `spare_bytes` free.
  absl::Status Allocate(int64_t spare_bytes);
  // `tensors` are those that it was made for.
  absl::Status Fill(std::span<const HeldTensor> tensors, Device& device,
                    const OnProgress& on_progress);

  // Writes the file that SaveTensors would have written, without using the device. An error of
  // `before_block` ends the write.
  absl::Status Write(const std::filesystem::path& folder, const std::string& name,
                     Manifest& manifest, absl::FunctionRef<absl::Status()> before_block) const;

 private:
  Matrix ValuesOf(size_t part) const;

  std::vector<TensorPart> parts_;
  std::vector<int64_t> offsets_;  // By part.
  int64_t bytes_ = 0;
  std::shared_ptr<void> memory_;
};

}  // namespace shoal
