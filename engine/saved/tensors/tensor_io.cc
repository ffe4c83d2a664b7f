#include "engine/saved/tensors/tensor_io.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "kernels/dense/copy_matrix.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/runtime/buffer.h"

namespace shoal {
namespace {

int64_t SpannedBytes(const Matrix& matrix) {
  return ((matrix.rows - 1) * matrix.stride + matrix.cols) * SizeOf(matrix.type);
}

bool IsDense(const Matrix& matrix) { return matrix.stride == matrix.cols || matrix.rows == 1; }

// What a rank holds of one tensor: an int8 table has a view for each column block.
struct Holding {
  std::vector<const HeldTensor*> views;  // From left to right.
  Region region;
};

std::vector<Holding> GroupByName(std::span<const HeldTensor> tensors) {
  std::vector<Holding> holdings;
  std::map<std::string_view, size_t> by_name;
  for (const HeldTensor& tensor : tensors) {
    const auto [entry, is_new] = by_name.emplace(tensor.name, holdings.size());
    if (is_new)
      holdings.push_back({.region = {tensor.first_row, tensor.first_col, tensor.values.rows, 0}});
    Holding& holding = holdings[entry->second];
    SHOAL_CHECK(tensor.first_col == holding.region.first_col + holding.region.cols);
    holding.views.push_back(&tensor);
    holding.region.cols += tensor.values.cols;
  }
  return holdings;
}

// Copies between ordinary host memory and a device's. Each call waits for its copy. On the CPU,
// several threads may call Copy at once.
class BlockCopier {
 public:
  BlockCopier(Device& device, Stream& stream) : device_(device), stream_(stream) {}

  // `host` starts at (row, col) of the whole tensor. It must be dense if it is written.
  absl::Status Copy(const Holding& holding, int64_t row, int64_t col, const Matrix& host,
                    bool to_device) {
    const auto move = [&](const Matrix& on_device) {
      stream_.CopyBytes(to_device ? on_device.data : host.data,
                        to_device ? host.data : on_device.data, SpannedBytes(host));
    };
    const HeldTensor& first = *holding.views.front();
    const int64_t skipped = row - first.first_row;
    if (first.on_host) {
      SHOAL_CHECK(!to_device);
      std::memcpy(host.data, first.values.Block(skipped, 0, host.rows, host.cols).data,
                  SpannedBytes(host));
      return absl::OkStatus();
    }
    if (holding.views.size() == 1 && IsDense(host) && first.values.stride == host.cols &&
        first.row_numbers == nullptr) {
      move(first.values.Block(skipped, 0, host.rows, host.cols));
      return stream_.Synchronize();
    }
    SHOAL_ASSIGN_OR_RETURN(const int64_t* numbers, RowNumbers(first, skipped, host.rows));
    // A GPU's own strided copy crawls on narrow rows, so a kernel does that part.
    const bool stages = device_.kind() == DeviceKind::kCuda;
    Matrix block = host;
    if (stages) {
      SHOAL_RETURN_IF_ERROR(staging_.ReserveScratch(device_, SpannedBytes(host)));
      block.data = staging_.data();
    }
    if (stages && to_device) move(block);
    for (const NamedTensor* view : holding.views) {
      const int64_t left = std::max(col, view->first_col);
      const int64_t cols = std::min(col + host.cols, view->first_col + view->values.cols) - left;
      if (cols <= 0) continue;
      const Matrix held = view->values.Block(numbers != nullptr ? 0 : skipped,
                                             left - view->first_col, host.rows, cols);
      const Matrix stored = block.Columns(left - col, cols);
      stream_.Launch(to_device ? CopyMatrix{.from = stored, .to = held, .to_rows = numbers}
                               : CopyMatrix{.from = held, .to = stored, .from_rows = numbers});
    }
    if (stages && !to_device) {
      // The staging buffer may be in host memory, and a copy within the host may not wait its turn.
      SHOAL_RETURN_IF_ERROR(stream_.Synchronize());
      move(block);
    }
    return stream_.Synchronize();
  }

  // Gathers rows of a tensor with row_numbers into device memory, which is valid until the next
  // call. The stream must be idle, and this does not wait for it.
  absl::StatusOr<Matrix> Gather(const HeldTensor& tensor, int64_t skipped, int64_t rows) {
    const Matrix held = tensor.values.Block(0, 0, rows, tensor.values.cols);
    Matrix block = {nullptr, held.type, rows, held.cols, held.cols};
    SHOAL_RETURN_IF_ERROR(staging_.ReserveScratch(device_, SpannedBytes(block)));
    block.data = staging_.data();
    SHOAL_ASSIGN_OR_RETURN(const int64_t* numbers, RowNumbers(tensor, skipped, rows));
    stream_.Launch(CopyMatrix{.from = held, .to = block, .from_rows = numbers});
    return block;
  }

 private:
  // Some of the tensor's row_numbers, where a kernel can read them. Null if it has none.
  absl::StatusOr<const int64_t*> RowNumbers(const HeldTensor& tensor, int64_t skipped,
                                            int64_t rows) {
    if (tensor.row_numbers == nullptr) return tensor.row_numbers;
    if (device_.kind() == DeviceKind::kCpu) return tensor.row_numbers + skipped;
    SHOAL_RETURN_IF_ERROR(numbers_.ReserveScratch(device_, rows));
    stream_.Copy(numbers_.data(), tensor.row_numbers + skipped, rows);
    return numbers_.data();
  }

  Device& device_;
  Stream& stream_;
  Buffer<std::byte> staging_;
  Buffer<int64_t> numbers_;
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
                         const OnProgress& on_progress, const int64_t* row_numbers) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  BlockCopier copier(device, *stream);
  std::vector<HeldTensor> held;
  held.reserve(tensors.size());
  for (const NamedTensor& tensor : tensors) held.push_back({tensor, row_numbers});
  for (const Holding& holding : GroupByName(held)) {
    SHOAL_ASSIGN_OR_RETURN(const StoredTensor* stored, FindAlike(store, *holding.views.front()));
    const auto place = [&](int64_t row, int64_t col, const Matrix& block) {
      if (on_progress) on_progress();
      return copier.Copy(holding, row, col, block, /*to_device=*/true);
    };
    SHOAL_RETURN_IF_ERROR(store.Read(*stored, holding.region, place));
  }
  return absl::OkStatus();
}

absl::Status ScatterRows(const Matrix& from, const Matrix& to, const int64_t* row_numbers,
                         Device& device, Stream& stream) {
  const HeldTensor held = {{.values = to}, row_numbers};
  return BlockCopier(device, stream).Copy({{&held}}, 0, 0, from, /*to_device=*/true);
}

absl::Status GatherRows(const Matrix& from, const Matrix& to, const int64_t* row_numbers,
                        Device& device, Stream& stream) {
  const HeldTensor held = {{.values = from}, row_numbers};
  return BlockCopier(device, stream).Copy({{&held}}, 0, 0, to, /*to_device=*/false);
}

absl::StatusOr<uint64_t> HashTensors(std::span<const HeldTensor> tensors, Device& device) {
  constexpr int64_t kGatheredValues = 1 << 21;
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  BlockCopier copier(device, *stream);
  Buffer<uint64_t> device_sum;
  SHOAL_RETURN_IF_ERROR(device_sum.ReserveScratch(device, 1));
  uint64_t host_sum = 0;
  for (const HeldTensor& tensor : tensors) {
    const Matrix& values = tensor.values;
    if (values.rows == 0) continue;
    AddToDigest add = {values, tensor.first_row, tensor.first_col, HashName(tensor.name),
                       tensor.on_host ? &host_sum : device_sum.data()};
    if (tensor.on_host) {  // A value of 64 bits counts as two columns.
      const int64_t words = values.cols * SizeOf(values.type) / SizeOf(DType::kUint32);
      add.values = {values.data, DType::kUint32, values.rows, words, words};
      add.RunOnCpu();
    } else if (tensor.row_numbers == nullptr) {
      stream->Launch(add);
    } else {
      const int64_t step = kGatheredValues / values.cols;
      for (int64_t done = 0; done < values.rows; done += step, add.first_row += step) {
        SHOAL_RETURN_IF_ERROR(stream->Synchronize());
        SHOAL_ASSIGN_OR_RETURN(add.values,
                               copier.Gather(tensor, done, std::min(step, values.rows - done)));
        stream->Launch(add);
      }
    }
  }
  uint64_t sum = 0;
  SHOAL_RETURN_IF_ERROR(stream->Synchronize());  // A copy within the host may not wait its turn.
  stream->Copy(&sum, device_sum.data(), 1);
  SHOAL_RETURN_IF_ERROR(stream->Synchronize());
  return sum + host_sum;
}

std::vector<TensorPart> TensorParts(std::span<const HeldTensor> tensors) {
  std::vector<TensorPart> parts;
  for (const auto& [views, region] : GroupByName(tensors)) {
    const NamedTensor& tensor = *views.front();
    parts.push_back({tensor.name, tensor.values.type, tensor.rows, tensor.cols, region});
  }
  return parts;
}

absl::Status CopyTensorsToHost(std::span<const HeldTensor> tensors, Device& device,
                               std::span<const Matrix> copies, const OnProgress& on_progress) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  BlockCopier copier(device, *stream);
  const std::vector<Holding> holdings = GroupByName(tensors);
  struct Block {
    const Holding* holding = nullptr;
    int64_t row = 0;
    Matrix copy;
    absl::Status status;
  };
  // The blocks are as large as those of a direct save, so a GPU needs no more memory for them.
  std::vector<Block> blocks;
  for (size_t part = 0; part < holdings.size(); ++part) {
    const Matrix& copy = copies[part];
    if (copy.cols == 0) continue;
    const int64_t step = std::max<int64_t>(1, kDefaultChunkBytes / (copy.cols * SizeOf(copy.type)));
    for (int64_t row = 0; row < copy.rows; row += step) {
      blocks.push_back({&holdings[part], holdings[part].region.first_row + row,
                        copy.Block(row, 0, std::min(step, copy.rows - row), copy.cols)});
    }
  }
  // Only the caller's thread may report progress, which it does between rounds.
  constexpr size_t kBlocksPerRound = 256;
  const bool on_cpu = device.kind() == DeviceKind::kCpu;
  for (size_t first = 0; first < blocks.size(); first += kBlocksPerRound) {
    const size_t end = std::min(blocks.size(), first + kBlocksPerRound);
#pragma omp parallel for schedule(dynamic) if (on_cpu)
    for (size_t i = first; i < end; ++i) {
      Block& block = blocks[i];
      block.status = copier.Copy(*block.holding, block.row, block.holding->region.first_col,
                                 block.copy, /*to_device=*/false);
    }
    for (size_t i = first; i < end; ++i) SHOAL_RETURN_IF_ERROR(blocks[i].status);
    if (on_progress) on_progress();
  }
  return absl::OkStatus();
}

absl::Status SaveTensors(const std::filesystem::path& folder, const std::string& name,
                         std::span<const HeldTensor> tensors, Device& device, Manifest& manifest,
                         const OnProgress& on_progress) {
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  BlockCopier copier(device, *stream);
  const std::vector<Holding> holdings = GroupByName(tensors);
  const auto fill = [&](size_t part, int64_t row, const Matrix& rows) {
    if (on_progress) on_progress();
    const Region& region = holdings[part].region;
    return copier.Copy(holdings[part], region.first_row + row, region.first_col, rows,
                       /*to_device=*/false);
  };
  return WriteTensorFile(folder, name, TensorParts(tensors), fill, manifest);
}

}  // namespace shoal
