#include "engine/c_api/tables/dlpack_views.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"

namespace shoal {
namespace {

DLDataType ToDlpack(DType type) {
  const auto bits = static_cast<uint8_t>(8 * SizeOf(type));
  if (type == DType::kFp32 || type == DType::kFp16) return {kDLFloat, bits, 1};
  if (type == DType::kBf16) return {kDLBfloat, bits, 1};
  return {static_cast<uint8_t>(bits == 8 ? kDLUInt : kDLInt), bits, 1};
}

std::string DlpackTypeName(DLDataType type) {
  constexpr const char* kKinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  return Cat(type.code < std::size(kKinds) ? kKinds[type.code] : "a type of bits ", +type.bits);
}

std::string DlpackDeviceName(DLDevice device) {
  if (device.device_type == kDLCUDA) return Cat("GPU ", device.device_id);
  return device.device_type == kDLCPU ? "the CPU" : "another kind of device";
}

std::string DlpackShapeText(std::span<const int64_t> shape) {
  const auto append = [](std::string* text, int64_t size) {
    *text += size == kAnySize ? "any" : Cat(size);
  };
  return Cat("[", absl::StrJoin(shape, ", ", append), "]");
}

bool IsRowMajor(const DLTensor& tensor) {
  int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0 && tensor.strides != nullptr; --axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

}  // namespace

absl::StatusOr<Matrix> ViewTensor(const DLTensor* tensor, std::string_view name, DLDevice device,
                                  std::initializer_list<DType> types,
                                  std::initializer_list<int64_t> shape) {
  if (tensor == nullptr) return BadInput(name, ": none was given");
  const bool is_host = tensor->device.device_type == kDLCPU ||  // PyTorch marks pinned tensors.
                       tensor->device.device_type == kDLCUDAHost;
  const DLDevice given = is_host ? kHostDevice : tensor->device;
  if (given.device_type != device.device_type || given.device_id != device.device_id) {
    return BadInput(name, ": it is on ", DlpackDeviceName(given), ", and must be on ",
                    DlpackDeviceName(device));
  }
  const DType* type = std::ranges::find_if(types, [&](DType wanted) {
    const DLDataType own = ToDlpack(wanted);
    return tensor->dtype.code == own.code && tensor->dtype.bits == own.bits &&
           tensor->dtype.lanes == 1;
  });
  if (type == types.end()) {
    const auto append = [](std::string* text, DType one) {
      *text += DlpackTypeName(ToDlpack(one));
    };
    return BadInput(name, ": it is ", DlpackTypeName(tensor->dtype), ", and must be ",
                    absl::StrJoin(types, " or ", append));
  }
  const std::span<const int64_t> sizes(tensor->shape, std::max(tensor->ndim, 0));
  const auto fits = [](int64_t size, int64_t wanted) {
    return size >= 0 && (wanted == kAnySize || size == wanted);
  };
  if (!std::ranges::equal(sizes, shape, fits)) {
    return BadInput(name, ": its shape is ", DlpackShapeText(sizes), ", and must be ",
                    DlpackShapeText(shape));
  }
  const int64_t cols = sizes.size() > 1 ? sizes[1] : 1;
  if (sizes[0] * cols == 0) return Matrix{nullptr, *type, sizes[0], cols, cols};
  if (tensor->data == nullptr || !IsRowMajor(*tensor)) {
    return BadInput(name, ": its values must lie row after row, without gaps");
  }
  return Matrix{static_cast<std::byte*>(tensor->data) + tensor->byte_offset, *type, sizes[0], cols,
                cols};
}

DLManagedTensor* HandOver(HostTensor tensor) {
  struct Owner {
    HostTensor tensor;
    DLManagedTensor managed = {};
  };
  auto* owner = new Owner{std::move(tensor)};
  owner->managed = {
      .dl_tensor = {.data = owner->tensor.bytes.data(),
                    .device = kHostDevice,
                    .ndim = static_cast<int>(owner->tensor.shape.size()),
                    .dtype = ToDlpack(owner->tensor.type),
                    .shape = owner->tensor.shape.data()},
      .manager_ctx = owner,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Owner*>(self->manager_ctx); }};
  return &owner->managed;
}

}  // namespace shoal
