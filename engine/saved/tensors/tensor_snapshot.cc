#include "engine/saved/tensors/tensor_snapshot.h"

#include <cstddef>
#include <cstring>

#include "kernels/runtime/host/host_memory.h"
#include "kernels/runtime/host_device.h"

namespace shoal {

TensorSnapshot::TensorSnapshot(std::span<const HeldTensor> tensors) : parts_(TensorParts(tensors)) {
  constexpr int64_t kCacheLineBytes = 64;
  for (const TensorPart& part : parts_) {
    offsets_.push_back(bytes_);
    bytes_ += RoundUp(part.bytes(), kCacheLineBytes);
  }
}

absl::Status TensorSnapshot::Allocate(int64_t spare_bytes) {
  if (bytes_ == 0) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(void* taken, TakeHostMemory(bytes_, /*node=*/-1, spare_bytes));
  memory_.reset(taken, [bytes = bytes_](void* memory) { UnmapHostMemory(memory, bytes); });
  return absl::OkStatus();
}

Matrix TensorSnapshot::ValuesOf(size_t part) const {
  const Region& region = parts_[part].region;
  return {static_cast<std::byte*>(memory_.get()) + offsets_[part], parts_[part].type, region.rows,
          region.cols, region.cols};
}

absl::Status TensorSnapshot::Fill(std::span<const HeldTensor> tensors, Device& device,
                                  const OnProgress& on_progress) {
  std::vector<Matrix> copies;
  for (size_t part = 0; part < parts_.size(); ++part) copies.push_back(ValuesOf(part));
  return CopyTensorsToHost(tensors, device, copies, on_progress);
}

absl::Status TensorSnapshot::Write(const std::filesystem::path& folder, const std::string& name,
                                   Manifest& manifest,
                                   absl::FunctionRef<absl::Status()> before_block) const {
  const auto fill = [&](size_t part, int64_t row, const Matrix& rows) {
    SHOAL_RETURN_IF_ERROR(before_block());
    std::memcpy(rows.data, ValuesOf(part).Block(row, 0, rows.rows, rows.cols).data,
                rows.rows * rows.cols * SizeOf(rows.type));
    return absl::OkStatus();
  };
  return WriteTensorFile(folder, name, parts_, fill, manifest);
}

}  // namespace shoal
