#include "engine/saved/tensor_io.h"

#include "io/store/tensor_writer.h"
#include "kernels/copy_matrix.h"
#include "kernels/runtime/buffer.h"

namespace shoal {
namespace {

int64_t SpannedBytes(const Matrix& matrix) {
  return ((matrix.rows - 1) * matrix.stride + matrix.cols) * SizeOf(matrix.type);
}

bool IsDense(const Matrix& matrix) { return matrix.stride == matrix.cols || matrix.rows == 1; }

Region RegionOf(const NamedTensor& tensor) {
  return {tensor.first_row, tensor.first_col, tensor.values.rows, tensor.values.cols};
}

// Between ordinary host memory and a device's. Each call waits for its copy.
class BlockCopier {
 public:
  BlockCopier(Device& device, Stream& stream) : device_(device), stream_(stream) {}

  // `to`, if it is the host's, must be dense.
  absl::Status Copy(const Matrix& from, const Matrix& to, bool to_device) {
    if (IsDense(from) && IsDense(to)) {
      stream_.CopyBytes(to.data, from.data, SpannedBytes(from));
    } else if (device_.kind() == DeviceKind::kCpu) {
      stream_.Launch(CopyMatrix{from, to});
    } else {  // A GPU's own strided copy crawls on narrow rows.
      Matrix staged = to_device ? from : to;
      SHOAL_RETURN_IF_ERROR(staging_.Reserve(device_, SpannedBytes(staged)));
      staged.data = staging_.data();
      if (to_device) stream_.CopyBytes(staged.data, from.data, SpannedBytes(staged));
      stream_.Launch(to_device ? CopyMatrix{staged, to} : CopyMatrix{from, staged});
      if (!to_device) stream_.CopyBytes(to.data, staged.data, SpannedBytes(staged));
    }
    return stream_.Synchronize();
  }

 private:
  Device& device_;
  Stream& stream_;
  Buffer<std::byte> staging_;
};

absl::StatusOr<const StoredTensor*> FindAlike(const TensorStore& store, const NamedTensor& tensor) {
  const StoredTensor* stored = store.Find(tensor.name);
  if (stored == nullptr) return BadInput(store.folder().string(), " lacks ", tensor.name);
  if (stored->type == tensor.values.type && stored->rows == tensor.rows &&
      stored->cols == tensor.cols) {
    return stored;
  }
  return BadInput(store.folder().string(), " has ", tensor.name, " as ", stored->rows, " x ",
                  stored->cols, " ", DTypeName(stored->type), ", and the model needs ", tensor.rows,
                  " x ", tensor.cols, " ", DTypeName(tensor.values.type));
}

}  // namespace

absl::Status LoadTensors(TensorStore& store, std::span<const NamedTensor> tensors, Device& device,
                         const OnProgress& on_progress) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  BlockCopier copier(device, *stream);
  for (const NamedTensor& tensor : tensors) {
    SHOAL_ASSIGN_OR_RETURN(const StoredTensor* stored, FindAlike(store, tensor));
    const auto place = [&](int64_t row, int64_t col, const Matrix& block) {
      if (on_progress) on_progress();
      const Matrix to = tensor.values.Block(row - tensor.first_row, col - tensor.first_col,
                                            block.rows, block.cols);
      return copier.Copy(block, to, /*to_device=*/true);
    };
    SHOAL_RETURN_IF_ERROR(store.Read(*stored, RegionOf(tensor), place));
  }
  return absl::OkStatus();
}

absl::Status SaveTensors(const std::filesystem::path& folder, const std::string& name,
                         std::span<const NamedTensor> tensors, Device& device, Manifest& manifest,
                         const OnProgress& on_progress) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  BlockCopier copier(device, *stream);
  std::vector<TensorPart> parts;
  for (const NamedTensor& tensor : tensors) {
    parts.push_back({tensor.name, tensor.values.type, tensor.rows, tensor.cols, RegionOf(tensor)});
  }
  const auto fill = [&](size_t part, int64_t row, const Matrix& rows) {
    if (on_progress) on_progress();
    return copier.Copy(tensors[part].values.Block(row, 0, rows.rows, rows.cols), rows,
                       /*to_device=*/false);
  };
  return WriteTensorFile(folder, name, parts, fill, manifest);
}

}  // namespace shoal
