// Copies between a host vector and a device, which wait for the stream. For set-up and checks.
#pragma once

#include <vector>

#include "kernels/runtime/arena.h"

namespace shoal {

template <typename T>
absl::StatusOr<T*> UploadVector(Arena& arena, Stream& stream, const std::vector<T>& values) {
  T* data = arena.New<T>(std::ssize(values));
  SHOAL_RETURN_IF_ERROR(arena.status());
  stream.Copy(data, values.data(), std::ssize(values));
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  return data;
}

template <typename T>
absl::StatusOr<std::vector<T>> DownloadVector(Stream& stream, const T* data, int64_t count) {
  std::vector<T> values(count);
  stream.Copy(values.data(), data, count);
  SHOAL_RETURN_IF_ERROR(stream.Synchronize());
  return values;
}

}  // namespace shoal
